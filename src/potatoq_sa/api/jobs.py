"""`app.jobs`: see the app's jobs, and repair them. The CLI and the dashboard are thin over it."""

import builtins
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Unpack

import msgspec
from sqlalchemy import Connection

from potatoq_sa.api import viewing
from potatoq_sa.api.explain import explain
from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.filters import FINISHED, UNFINISHED, Filter, FilterKeywords, check_filter
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.model.views import Count, ErrorGroup, JobDetail, Minute, Page, Paused, QueueView, WorkerView
from potatoq_sa.store import browsing, overview, pauses, repairing
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.shelves import Shelf, Shelves
lazy from potatoq_sa.api.app import Potatoq

Ids = str | Iterable[str] | None
OnProgress = Callable[[int], object] | None
"""Called after each batch with the number of jobs changed so far."""

_SHOWN_RUNNING = 20
# The way in which jobs move, so that none slips from a shelf still to come onto one that is done.
# Waiting jobs go before the dead ones that hold them up, or deleting those would set them running.
_REPAIR_ORDER = ("finished", "waiting", "dead", "scheduled", "ready", "running")


class Reach(NamedTuple):
    usual: tuple[str, ...]  # the states that a change applies to when none is named
    possible: tuple[str, ...]


_IDLE = ("ready", "scheduled", "waiting", "dead")
REACH = {
    "retry": Reach(("dead",), ("dead", "scheduled")),
    "cancel": Reach(UNFINISHED, UNFINISHED),
    "delete": Reach(_IDLE, (*_IDLE, *FINISHED)),
}


class Jobs:
    """It sees this app's jobs, and those that name no app."""

    def __init__(self, app: Potatoq) -> None:
        self._app = app

    # Jobs

    def list(self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[FilterKeywords]) -> Page:
        """State by state. Due jobs come oldest first; dead and finished ones newest first."""
        wanted = check_filter(filters)
        start = viewing.place_of(cursor, wanted) if cursor else None
        found = self._read(browsing.page, wanted, values.whole(1, 1000)("limit", limit), start)
        views = [viewing.job_view(self._app, row) for row in found.rows]
        return Page(views, viewing.cursor_at(found.rest) if found.rest else None, found.partial)

    def count(self, *, cap: int = overview.CAP, **filters: Unpack[FilterKeywords]) -> Count:
        return self._read(browsing.count, check_filter(filters), values.whole(1, 10**9)("cap", cap))

    def get(self, id: object) -> JobDetail | None:
        row = self._read(browsing.find, _id(id))
        return None if row is None else viewing.job_detail(self._app, row)

    def explain(self, id: object) -> str:
        """Why the job is where it is, in a sentence."""
        return self._app.database.autocommit(_steered, explain, self._app, _id(id))

    # Repairs

    def retry(
        self, id: Ids = None, *, on_progress: OnProgress = None, **filters: Unpack[FilterKeywords]
    ) -> int:
        """Make dead jobs ready, with their retries restored. A scheduled job becomes due now."""
        return self._change("retry", repairing.retry, id, filters, on_progress)

    def cancel(
        self,
        id: Ids = None,
        *,
        terminate: bool = False,
        on_progress: OnProgress = None,
        **filters: Unpack[FilterKeywords],
    ) -> int:
        """Revoke unfinished jobs. A running one gets no further attempt, and with `terminate` is stopped."""
        return self._change(
            "cancel", partial(repairing.cancel, terminate=terminate), id, filters, on_progress
        )

    def delete(
        self, id: Ids = None, *, on_progress: OnProgress = None, **filters: Unpack[FilterKeywords]
    ) -> int:
        """Remove jobs and leave no record. Finished jobs go only if their id or their state is named."""
        return self._change("delete", repairing.remove, id, filters, on_progress)

    def affected(self, change: str, *, cap: int = overview.CAP, **filters: Unpack[FilterKeywords]) -> Count:
        """How many jobs "retry", "cancel" or "delete" would change."""
        return self.count(cap=cap, **_reach(change, check_filter(filters))._asdict())

    def _change(
        self, change: str, repair: repairing.Repair, id: Ids, filters: FilterKeywords, on_progress: OnProgress
    ) -> int:
        wanted = check_filter(filters)
        if id is None:
            batches = self._all_matching(repair, _reach(change, wanted))
        elif wanted == Filter():
            batches = self._all_named(repair, id)
        else:
            raise ConfigurationError(f"Give {change} ids or filters, not both.")
        total = 0
        for changed in batches:
            total += changed
            if on_progress:
                on_progress(total)
        return total

    def _all_named(self, repair: repairing.Repair, id: object) -> Iterable[int]:
        many = isinstance(id, Iterable) and not isinstance(id, str)
        ids = [_id(each) for each in (id if many else [id])]  # type: ignore[attr-defined]
        for start in range(0, len(ids), repairing.BATCH):
            batch = ids[start : start + repairing.BATCH]
            yield self._app.database.transaction(repairing.by_id, repair, self._app.name, batch)

    def _all_matching(self, repair: repairing.Repair, wanted: Filter) -> Iterable[int]:
        def shelves(connection: Connection, app: str, name: str) -> builtins.list[Shelf]:
            """One for each range, or every batch would look through them all."""
            whole = Shelves(connection, app).matching(wanted, [name])
            return [shelf._replace(ranges=[values]) for shelf in whole for values in shelf.ranges]

        database = self._app.database
        last = database.autocommit(repairing.last_seq)
        for shelf in (shelf for name in _REPAIR_ORDER for shelf in self._read(shelves, name)):
            rest = None
            while True:
                changed, rest = database.transaction(repairing.next_batch, repair, shelf, rest, last)
                yield changed
                if rest is None:
                    break

    # Pauses

    def pause(self, *, queue: str | None = None, task: str | None = None) -> None:
        """No worker starts its jobs until it is resumed. Running jobs finish, and enqueueing goes on."""
        self._app.database.transaction(pauses.pause, self._app.name, self._pause(queue, task))

    def resume(self, *, queue: str | None = None, task: str | None = None) -> bool:
        """Returns whether it was paused."""
        return self._app.database.transaction(pauses.resume, self._app.name, self._pause(queue, task))

    def paused(self) -> builtins.list[Paused]:
        in_force = sorted(self._read(pauses.in_force).items())
        return [Paused(*pause, None if left == float("inf") else left) for pause, left in in_force]

    def _pause(self, queue: str | None, task: str | None) -> Pause:
        if (queue is None) == (task is None):
            raise ConfigurationError("Name either a queue or a task.")
        if task is None:
            return Pause("queue", values.queue("queue", queue))
        name = values.label("task", task)
        plan = self._app.tasks.plans().get(name)
        return Pause("task", plan.name if plan else name)

    # The cluster

    def queues(self) -> builtins.list[QueueView]:
        """Those that a task, job, worker or pause names. Jobs that have no queue yet are under ""."""
        return self._read(overview.queues, {plan.stream.queue for plan in self._app.tasks.plans().values()})

    def workers(self) -> builtins.list[WorkerView]:
        """The live ones, then those that were lost or stopped in the last hour."""
        return self._read(self._workers)

    def _workers(self, connection: Connection, app: str) -> builtins.list[WorkerView]:
        busy: Counter[int] = Counter()
        for (worker_id, _), held in overview.held_jobs(connection, app).items():
            busy[worker_id] += held
        found = []
        for worker in overview.roster(connection, app):
            rows = overview.running_on(connection, worker.id, _SHOWN_RUNNING) if busy[worker.id] else []
            running = [viewing.job_view(self._app, row) for row in rows]
            found.append(msgspec.structs.replace(worker, busy=busy[worker.id], running=running))
        return found

    def errors(self, limit: int = 100) -> builtins.list[ErrorGroup]:
        """The latest dead jobs by task and error, the largest group first."""
        return self._read(overview.errors, values.whole(1, 1000)("limit", limit))

    def activity(self, minutes: int = 60, *, queue: str | None = None) -> builtins.list[Minute]:
        """One entry for each minute, ending with this one."""
        span = values.whole(1, 7 * 24 * 60)("minutes", minutes)
        return self._read(overview.activity, span, check_filter({"queue": queue}).queue)

    def _read[T](self, work: Callable[..., T], *args: Any) -> T:
        return self._app.database.autocommit(_steered, work, self._app.name, *args)


def _steered[T](connection: Connection, work: Callable[..., T], *args: Any) -> T:
    dialect = dialect_of(connection)
    # Behind a pooler, the planner's settings hold only in a transaction. On SQLite one would block writers.
    if not dialect.single_writer:
        dialect.begin(connection)
    return work(connection, *args)


def _id(id: object) -> str:
    return values.label("A job's id", str(id))


def _reach(change: str, wanted: Filter) -> Filter:
    if change not in REACH:
        values.refuse("The change", change, f"one of {', '.join(REACH)}")
    usual, possible = REACH[change]
    if wanted == Filter():
        raise ConfigurationError(f"Say which jobs to {change}: give an id, a state or another filter.")
    if beyond := [state for state in wanted.state if state not in possible]:
        raise ConfigurationError(
            f"Can't {change} {beyond[0]} jobs, only those that are {' or '.join(possible)}."
        )
    return wanted._replace(state=wanted.state or usual)
