"""From a workflow to its rows: one job for each signature, and a gathering job for each group."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from potatoq_sa import enqueue
from potatoq_sa.api.group_result import GroupResult
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.enqueue import Hold
from potatoq_sa.model import workflow
from potatoq_sa.model.call import PLAIN_CALL, Call, check_call
from potatoq_sa.model.exceptions import ConfigurationError, EncodeError
from potatoq_sa.model.job import Job, Members, Meta, NewJob, Route, Step, Stream, new_id, new_ids
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.api.registry import current_app
lazy from potatoq_sa.api.signatures import Signature, Workflow

_FOR_FIRST_STEPS = ("countdown", "eta")


class Spot(msgspec.Struct, frozen=True, gc=False):
    """Where one part stands in the whole workflow."""

    # For its last job
    name: str  # by which others wait for it
    workflow: str | None
    task_id: str | None = None  # the caller's own
    heir_to: str | None = None  # the id of the job that it replaces
    keep: bool = False
    awaited: bool = False
    group: str | None = None
    position: int = 0
    # For its first jobs
    after: str | None = None
    on_error: list[str] | None = None  # in an errback: collects their ids
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    # For all of its jobs
    options: Mapping[str, Any] = {}
    errbacks: tuple[str, ...] = ()
    within: tuple[tuple[str, int], ...] = ()

    def inner(self, name: str, *, awaited: bool = False, group: str | None = None) -> Spot:
        """For a part that isn't the last."""
        within = (*self.within, (self.group, self.position)) if self.group else self.within
        return replace(
            self,
            name=name,
            task_id=None,
            heir_to=None,
            keep=False,
            awaited=awaited,
            group=group,
            within=within,
        )

    @property
    def waits(self) -> bool:
        return self.after is not None

    def step(self, id: str, call: Call = PLAIN_CALL, **own: Any) -> Step:
        return Step(
            delay=(self.waits and call.countdown) or 0.0,
            awaited=self.awaited,
            group=self.group,
            position=self.position if self.group else 0,
            errbacks=self.errbacks,
            is_errback=self.on_error is not None,
            handle=None if id == self.name else self.name,
            within=self.within,
            keep=self.keep,
            **own,
        )


class Assembly:
    """Parents come before the jobs that wait for them, which is the order in which rows are locked."""

    result: AsyncResult

    def __init__(self, app: Potatoq) -> None:
        self.jobs: list[NewJob] = []
        self._app = app
        self._hold = Hold.AUTO
        self._errback_jobs: list[NewJob] = []
        self._kind: Any = None  # of the part that was placed last, as in `Members.kinds`

    @classmethod
    def of(cls, whole: Workflow, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Assembly:
        if not (isinstance(args, tuple | list | None) and isinstance(kwargs, Mapping | None)):
            raise EncodeError("args must be a tuple or a list, and kwargs a dict.")
        first = next(whole.signatures(), None)
        assembly = cls(first.plan.app if first else current_app())
        lone = first if first is whole and not (whole.links or whole.errbacks) else None
        if not whole.options.get("enqueue_on_commit", not lone or lone.plan.options.enqueue_on_commit):
            assembly._hold = Hold.NEVER
        name = new_id()
        assembly._build(
            whole, Spot(name, None if lone else name, args=tuple(args or ()), kwargs=kwargs or {})
        )
        return assembly

    @classmethod
    def replacing(cls, plan: Plan, job: Job, whole: Workflow) -> Assembly:
        """The last step takes over the job's id, and its place in any workflow."""
        step = workflow.step_in(job.meta)
        name, keep = workflow.name_of(job, step), step.keep or not plan.options.ignore_result
        spot = Spot(name, name, None, job.id, keep, step.awaited, step.group, step.position)
        assembly = cls(plan.app)
        assembly._build(whole, replace(spot, errbacks=step.errbacks, within=step.within))
        return assembly

    def send(self, using: Any) -> AsyncResult:
        enqueue.enqueue(self._app.destination, self.jobs, hold=self._hold, using=using)
        return self.result

    async def asend(self, using: Any) -> AsyncResult:
        await enqueue.aenqueue(self._app.destination, self.jobs, hold=self._hold, using=using)
        return self.result

    def _build(self, whole: Workflow, spot: Spot) -> None:
        self.result = self._place(whole, spot)
        self.jobs += self._errback_jobs

    def _place(self, part: Workflow, spot: Spot, errbacks: tuple[str, ...] | None = None) -> AsyncResult:
        if not (part.options or part.links or part.errbacks):
            return part.place(self, spot)
        done = part.is_empty and spot.after is None
        if errbacks is None:
            errbacks = () if done else self._errbacks(part, spot.name)
        own = replace(
            spot,
            options=_merged(spot.options, part.options),
            task_id=spot.task_id or check_call(part.options).task_id,
            awaited=spot.awaited or bool(part.links or part.errbacks),
            errbacks=spot.errbacks + errbacks,
        )
        result = part.place(self, own)
        kind = self._kind
        for link in part.links:
            name = new_id()
            self._place(link, Spot(name, name, args=([],)) if done else Spot(name, name, after=spot.name))
        self._kind = kind
        return result

    def _errbacks(self, part: Workflow, end: str) -> tuple[str, ...]:
        """They wait for the part's last job, whose departure discards them. A death releases them by id."""
        ids: list[str] = []
        main, self.jobs = self.jobs, self._errback_jobs
        for errback in part.errbacks:
            name = new_id()
            self._place(errback, Spot(name, name, after=end, on_error=ids))
        self.jobs = main
        return tuple(ids)

    def call(self, signature: Signature, spot: Spot) -> AsyncResult:
        plan = self._plan_of(signature)
        own_id = None if spot.heir_to else spot.task_id
        if own_id and spot.on_error is not None:
            raise ConfigurationError("An errback can't be given a task_id. Remove it.")
        id = spot.heir_to or own_id or spot.name
        call = check_call({**spot.options, "task_id": own_id}) if spot.options or own_id else PLAIN_CALL
        args, kwargs = signature.arguments(spot.args, spot.kwargs)
        takes_exception = False
        if spot.after is None or signature.immutable:
            payload = plan.encode(args, kwargs)
        elif takes_exception := spot.on_error is not None and plan.fits_as_errback(args, kwargs):
            payload = plan.errback_codec.encode_call(args, kwargs)
        else:
            payload = plan.codec.encode_partial(args, kwargs)
        if spot.workflow is None:
            self.jobs += plan.jobs([payload], call, ids=[id])
        else:
            step = spot.step(id, call, immutable=signature.immutable, takes_exception=takes_exception)
            self._add(plan.jobs([payload], call, Meta(step=step), ids=[id], waiting=spot.waits), spot)
        self._kind = plan.name
        return AsyncResult(id, self._app, spot.keep or not plan.options.ignore_result)

    def _calls(self, alike: Sequence[Signature], names: Sequence[str], spot: Spot) -> None:
        """Members that differ only in their arguments, from `spot` on, at about the cost of plain jobs."""
        plan, immutable = self._plan_of(alike[0]), alike[0].immutable
        call = check_call({**spot.options, "task_id": None})
        encode = plan.codec.encode_partial if spot.waits and not immutable else plan.encode
        payloads = [encode(*signature.arguments(spot.args, spot.kwargs)) for signature in alike]
        step = replace(spot.step(spot.name, call, immutable=immutable), position=workflow.ANY_POSITION)
        jobs = plan.jobs(payloads, call, Meta(step=step), ids=names, waiting=spot.waits)
        metas = workflow.at_positions(jobs[0].meta, range(spot.position, spot.position + len(jobs)))
        for job, meta in zip(jobs, metas, strict=True):
            job.meta = meta
        self._add(jobs, spot)
        self._kind = plan.name

    def _plan_of(self, signature: Signature) -> Plan:
        plan = signature.plan
        if plan.app is not self._app:
            raise ConfigurationError(
                f"{plan.name} belongs to the app {plan.app.name}, and this workflow to {self._app.name}. "
                "Build a workflow from one app's tasks."
            )
        return plan

    def chain(self, steps: Sequence[Workflow], spot: Spot) -> AsyncResult:
        names = [*new_ids(len(steps) - 1), spot.name]
        errbacks: dict[int, tuple[str, ...]] = {}
        parent = None
        for index, step in enumerate(steps):
            last = index == len(steps) - 1
            here = spot if last else spot.inner(names[index], awaited=True)
            if step.is_group and not last and not steps[index + 1].is_empty:
                # As in Celery, the errbacks of a chord's body also hear of its header's failures.
                errbacks[index + 1] = self._errbacks(steps[index + 1], names[index + 1])
                here = replace(here, errbacks=here.errbacks + errbacks[index + 1])
            result = first = self._place(step, here, errbacks.get(index))
            while first.parent:
                first = first.parent
            first.parent, parent = parent, result
            if step.is_empty and spot.after is None:
                spot = replace(spot, args=([],), kwargs={})  # its result is known already
            else:
                options = _untimed(spot.options)
                spot = replace(spot, after=names[index], on_error=None, args=(), kwargs={}, options=options)
        return result

    def group(self, members: Sequence[Workflow], spot: Spot) -> AsyncResult:
        if spot.task_id and not spot.heir_to:
            raise ConfigurationError("A group can't be given a task_id. Keep the id of its result instead.")
        id, self._kind = spot.heir_to or spot.name, []
        if not members and spot.after is None:
            return GroupResult.empty(id, self._app)
        names, shared = new_ids(len(members)), spot.inner(id, group=id)
        own_ids, kinds = {}, list[Any]()
        for likeness, run in groupby(members, attrgetter("likeness")):
            start = len(kinds)
            if likeness and spot.on_error is None:
                alike = cast("list[Signature]", list(run))
                self._calls(alike, names[start : start + len(alike)], replace(shared, position=start))
                kinds += [self._kind] * len(alike)
                continue
            for position, member in enumerate(run, start):
                result = self._place(member, replace(shared, name=names[position], position=position))
                kinds.append(self._kind)
                if result.id != names[position]:
                    own_ids[position] = result.id
        self._kind = [[len(list(run)), kind] for kind, run in groupby(kinds)]
        # With members, it waits only for them. They are the first jobs, and it is not.
        spot = replace(spot, after=None, on_error=None) if members else spot
        step = spot.step(id, members=Members(names[0] if names else "", self._kind, own_ids), size=len(names))
        stream = Stream(self._app.name, "default", workflow.GROUP_TASK, Route.PLAIN, 0)
        if members:
            stream = stream._replace(queue=self.jobs[-1].stream.queue)
        self._add([NewJob(id, stream, "{}", Meta(step=step).dump(), pending=len(members))], spot)
        return GroupResult(id, self._app, step.members)

    def _add(self, jobs: Sequence[NewJob], spot: Spot) -> None:
        for job in jobs:
            job.workflow, job.after_id = spot.workflow, spot.after
        self.jobs += jobs
        if spot.on_error is not None:
            spot.on_error.extend(job.id for job in jobs)


def _untimed(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _FOR_FIRST_STEPS}


def _merged(outer: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    return {**(_untimed(outer) if own.keys() & _FOR_FIRST_STEPS else outer), **own}
