"""The scheduler. Any number may run: a tick's job and the move to the next tick are one transaction."""

import logging
import math
import time
from datetime import datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import Connection

from potatoq_sa.model import schedule_firing, schedule_leases
from potatoq_sa.model.job import NO_QUEUE, Meta, NewJob, Route, Stream, new_id
from potatoq_sa.model.schedule import Definition, Entry
from potatoq_sa.store import inserting, schedule_changes, schedules
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.clock import EPOCH
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_POLL = 1.0
_WHILE_LOCKED = 0.05
_MISSED_AFTER = timedelta(seconds=30)
_HANDOVER = timedelta(seconds=0.25)  # a scheduler that started earlier may be about to fire such a tick


class Beat:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._database = app.database
        self._term = timedelta(seconds=2 * app.conf.worker_lost_after)
        self._ours: dict[str, Definition] = {}
        self._others: set[str] = set()  # declared by other code than ours
        self._ignored: set[str] = set()  # due, but not for us to fire; forgotten at each renewal
        self._renew_at = -math.inf
        self._watching_since = EPOCH

    def declare(self) -> None:
        self._ours = self._app.schedules.declared()
        self._others = self._database.autocommit(schedules.declared_names, self._app.name)
        self._watching_since = self._database.autocommit(current_time) - _HANDOVER
        self.fire()  # here, so that a burst worker finds the jobs that are due

    def fire(self) -> float:
        """One bounded pass. Returns the seconds until the next."""
        if time.monotonic() >= self._renew_at:
            if self._ours or self._others:
                self._others = self._database.transaction(self._renew)
            self._ignored.clear()
            self._renew_at = time.monotonic() + self._term.total_seconds() / 3
        wait = self._database.autocommit(schedules.seconds_until_due, self._app.name, self._ignored)
        if wait is None or wait > 0:
            return max(0.0, min(wait or _POLL, _POLL, self._renew_at - time.monotonic()))
        return 0.0 if self._database.transaction(self._fire_due) else _WHILE_LOCKED

    def _renew(self, connection: Connection) -> set[str]:
        """Returns the schedules that only other code declares."""
        schedules.lock(connection, self._app.name)
        now = current_time(connection)
        before = schedules.named(connection, self._app.name, {*self._ours, *self._others})
        after = {name: schedule_leases.undeclared(entry, now) for name, entry in before.items()}
        for name, ours in self._ours.items():
            after[name] = schedule_leases.declared(name, ours, before.get(name), now, self._term)
        schedules.save(connection, self._app.name, before, after)
        return {name for name, entry in after.items() if entry and entry.lease and name not in self._ours}

    def _fire_due(self, connection: Connection) -> bool:
        app = self._app.name
        if not schedules.lock(connection, app, wait=False):
            return False
        # The time first: a pause that was committed before a tick is then among the requests.
        now = current_time(connection)
        if schedule_changes.apply_requests(connection, app) == schedules.BATCH:
            return True
        due = {e.name: e for e in schedules.due(connection, app, now, self._ignored) if self._accepts(e)}
        previous = [e.last_job for e in due.values() if e.last_job and not e.definition.overlap]
        busy = schedules.unfinished(connection, previous)
        missed_before = max(self._watching_since, now - _MISSED_AFTER)
        after: dict[str, Entry] = {}
        made: list[NewJob] = []
        skipped: list[NewJob] = []
        for name, entry in due.items():
            try:
                firing = schedule_firing.decide(entry, now, missed_before, busy=entry.last_job in busy)
                jobs = [self._app.schedules.job_for(entry, tick) for tick in firing.run]
            except Exception:  # such as a user's on_enqueue hook; it must not hold up the other schedules
                log.exception("The schedule %r could not fire. It will be tried again.", name)
                self._ignored.add(name)
                continue
            after[name] = replace(firing.entry, last_job=jobs[-1].id) if jobs else firing.entry
            made += jobs
            skipped += [self._stand_in(entry, tick) for tick in firing.skipped]
        schedules.save(connection, app, due, after)
        schedules.record_skipped(connection, skipped)
        inserting.insert(connection, made)
        return True

    def _accepts(self, entry: Entry) -> bool:
        """A declared schedule is fired only by code that declares it, so deleting the code stops it."""
        ours = self._ours.get(entry.name)
        if entry.lease is None or (ours and ours.digest == entry.definition.digest):
            return True
        self._ignored.add(entry.name)
        self._others.add(entry.name)
        return False

    def _stand_in(self, entry: Entry, tick: datetime) -> NewJob:
        """What history shows for a skipped tick. No hook hears of it, since nothing is enqueued."""
        definition, task = entry.definition, self._app.tasks.get(entry.definition.task)
        queue = definition.call.queue or (self._app.tasks.plan(task.name).stream.queue if task else NO_QUEUE)
        stream = Stream(self._app.name, queue, definition.task, Route.PLAIN, definition.call.priority or 0)
        return NewJob(
            new_id(), stream, definition.payload, Meta(scheduled_at=tick, schedule=entry.name).dump()
        )
