"""A task as one app sees it: its options resolved against the settings. It turns payloads into jobs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from potatoq_sa import enqueue
from potatoq_sa.model.call import Call
from potatoq_sa.model.codec import Codec
from potatoq_sa.model.exceptions import EncodeError, MalformedPayload, UnknownArguments
from potatoq_sa.model.job import NO_APP, NO_QUEUE, Job, Keys, Meta, NewJob, Route, Stream, new_ids
from potatoq_sa.model.options import Options
from potatoq_sa.model.routes import route
from potatoq_sa.model.workflow import step_in
lazy from potatoq_sa.api.app import Potatoq


class Plan:
    """With no `function`, it stands for a task that only some other program knows."""

    def __init__(
        self, app: Potatoq, name: str, function: Callable[..., Any] | None, given: Mapping[str, Any]
    ) -> None:
        self.app = app
        self.name = name
        self.function = function
        routed = route(app.conf.task_routes, name)
        self.options = options = Options(**{**app.conf.task_defaults(), **routed, **given})
        self.codec = Codec(name, function, skip=int(options.transactional), bounds=app.conf.bounds)
        self.limits = options.limits(app.name, name, self.codec.parameters)
        self.is_async = inspect.iscoroutinefunction(function)
        # A thread can't be interrupted, so a sync task with a time limit needs a process's main thread.
        self.solo = not self.is_async and bool(options.soft_time_limit or given.get("time_limit"))
        if function is None:
            queue, priority = routed.get("queue", NO_QUEUE), routed.get("priority", 0)
            self.stream = Stream(NO_APP, queue, name, Route.INTAKE, priority)
        else:
            self.stream = Stream(app.name, options.queue, name, self._route(self.solo), options.priority)

    def _route(self, solo: bool) -> Route:
        shared = Route.KEYED if self.limits else Route.PLAIN
        return shared.alone() if solo else shared

    def encode(self, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> str:
        payload = self.codec.encode_call(args, kwargs)
        if "null" in payload and any(value is None for value in (*(args or ()), *(kwargs or {}).values())):
            enqueue.warn_if_unflushed(self.name, args or (), kwargs or {})
        return payload

    @cached_property
    def errback_codec(self) -> Codec:
        """For an errback, to which the worker supplies a request, an exception and a traceback."""
        skip = int(self.options.transactional) + 3
        return Codec(self.name, self.function, skip=skip, bounds=self.app.conf.bounds)

    def fits_as_errback(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        try:
            self.errback_codec.encode_call(args, kwargs)
        except EncodeError:
            return False
        return True

    def jobs(
        self,
        payloads: Sequence[str],
        call: Call,
        meta: Meta | None = None,
        *,
        ids: Sequence[str] | None = None,
        waiting: bool = False,
    ) -> list[NewJob]:
        """A job that is `waiting` for a step gets its keys at intake, since they may depend on its input."""
        stream = self.stream
        if call.queue is not None or call.priority is not None:
            priority = stream.priority if call.priority is None else call.priority
            stream = Stream(stream.app, call.queue or stream.queue, stream.task, stream.route, priority)
        if call.task_id is not None or (waiting and self.limits):
            stream = stream._replace(route=Route.INTAKE)
        ids = ids or (new_ids(len(payloads)) if call.task_id is None else [call.task_id])
        run_at = call.eta or max(call.countdown or 0.0, self.limits.debounce or 0.0) or None
        extra, expires = self.app.hooks.meta_for(stream, ids, call.headers, meta), call.expires
        jobs = [NewJob(ids[n], stream, payload, extra, run_at, expires) for n, payload in enumerate(payloads)]
        if stream.route.keyed:
            mergeable = not (meta and meta.step)
            for job in jobs:
                arguments = partial(self.codec.key_values, job.payload, None)
                job.keys = self.limits.keys(arguments, mergeable=mergeable)
        return jobs

    def intake_target(self, stream: Stream) -> Stream | None:
        """Where a stream's jobs must be moved before they can be claimed, if anywhere."""
        unstamped = stream.route is Route.INTAKE or stream.app == NO_APP
        if not unstamped and not (self.limits and not (stream.route.keyed and stream.task == self.name)):
            return None
        foreign = stream.app == NO_APP or stream.queue == NO_QUEUE
        priority = stream.priority or (self.stream.priority if foreign else 0)
        target = self._route(self.solo or stream.route.solo)
        return Stream(self.app.name, stream.queue or self.stream.queue, self.name, target, priority)

    def keys_of(self, job: Job) -> Keys:
        def arguments(names: Sequence[str]) -> list[str]:
            # A call that can't be read gets keys of its own, and meets its fate when it is run.
            with suppress(MalformedPayload, UnknownArguments):
                if step_in(job.meta).takes_exception:
                    return self.errback_codec.key_values(job.payload, None, names)
                return self.codec.key_values(job.payload, job.input, names)
            return [job.id]

        # Other jobs wait for a workflow's step by its id, so it is never merged away.
        return self.limits.keys(arguments, mergeable=Meta.load(job.meta).step is None)
