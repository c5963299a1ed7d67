"""`app.publish()`: one job for each task that subscribes to the topic, in this service or another."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import anyio

from potatoq_sa import enqueue
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.model import topics
from potatoq_sa.model.call import Call
from potatoq_sa.model.exceptions import NotRegistered
from potatoq_sa.model.job import NewJob
from potatoq_sa.store import events
from potatoq_sa.store.events import Subscription
lazy from potatoq_sa.api.app import Potatoq


class Events:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._subscribed_at: datetime | None = None

    def publish(self, topic: str, /, **payload: Any) -> list[AsyncResult]:
        """Enqueue a job for each subscriber, by the same commit rule as `delay()`."""
        jobs, results = self._jobs(topics.check_topic(topic), payload, self._recorded())
        enqueue.enqueue(self._app.destination, jobs)
        return results

    async def apublish(self, topic: str, /, **payload: Any) -> list[AsyncResult]:
        topic = topics.check_topic(topic)
        jobs, results = self._jobs(topic, payload, await anyio.to_thread.run_sync(self._recorded))
        await enqueue.aenqueue(self._app.destination, jobs)
        return results

    def subscribe(self) -> None:
        """Record this app's subscriptions for other processes to find. A worker does so as it starts."""
        app = self._app
        old_names = app.tasks.plans().keys() - app.tasks.keys()
        self._subscribed_at = app.database.transaction(events.declare, app.name, self._declared(), old_names)
        self.prune()

    def prune(self) -> None:
        """Drop the subscriptions that only workers which have since gone declared."""
        if self._subscribed_at:
            self._app.database.transaction(
                events.prune, self._app.name, self._declared(), self._subscribed_at
            )

    def _declared(self) -> set[Subscription]:
        return {
            Subscription(self._app.name, task.name, pattern)
            for task in self._app.tasks.values()
            for pattern in task.given.get("subscribe", ())
        }

    def _recorded(self) -> list[Subscription]:
        """Read afresh each time: any cache could miss a service that has just subscribed."""
        return [] if self._app.conf.task_always_eager else self._app.database.autocommit(events.everyone)

    def _jobs(
        self, topic: str, payload: Mapping[str, Any], recorded: Iterable[Subscription]
    ) -> tuple[list[NewJob], list[AsyncResult]]:
        plans = {}
        for app, task, pattern in sorted({*recorded, *self._declared()}):
            if topics.matches(pattern, topic):
                plan = self._plan(app, task)
                plans[app, plan.name] = plan
        jobs, results = [], []
        for (app, _), plan in plans.items():
            (job,) = plan.jobs([plan.encode((), payload)], Call(headers={"topic": topic}))
            job.stream = job.stream._replace(app=app)
            jobs.append(job)
            results.append(AsyncResult(job.id, self._app, not plan.options.ignore_result))
        return jobs, results

    def _plan(self, app: str, task: str) -> Plan:
        if app == self._app.name:
            with suppress(NotRegistered):
                return self._app.tasks.plan(task)
        return self._app.tasks.foreign(task)
