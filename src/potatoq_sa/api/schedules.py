"""`app.schedules`. Changes join the caller's transaction, by the same rule as `delay()`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from sqlalchemy import Connection

from potatoq_sa import enqueue
from potatoq_sa.api import periodic
from potatoq_sa.api.dispatch import Table
from potatoq_sa.api.periodic import Periodic, check_name
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.api.signatures import Signature
from potatoq_sa.api.task import Task
from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError, MalformedPayload, NotRegistered, UnknownArguments
from potatoq_sa.model.job import Meta, NewJob
from potatoq_sa.model.schedule import CatchUp, Change, Definition, Entry, ScheduleInfo
from potatoq_sa.model.ticks import Schedule
from potatoq_sa.store import schedule_changes
lazy from potatoq_sa.api.app import Potatoq


class Schedules:
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._decorated: list[tuple[str, Periodic]] = []

    # In code

    def periodic(
        self,
        schedule: Schedule,
        *,
        name: str | None = None,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        timezone: str | tzinfo | None = None,
        catch_up: CatchUp = "latest",
        overlap: bool = False,
        **options: Any,
    ) -> Callable[[Callable[..., Any]], Task[..., Any]]:
        """Schedule a task, or a function, which becomes a task with `options`. `name` is the schedule's."""
        if callable(schedule):
            raise ConfigurationError('@app.periodic needs a schedule, as in @app.periodic("0 3 * * *").')

        def declare(function: Callable[..., Any]) -> Task[..., Any]:
            if isinstance(function, Task) and options:
                raise ConfigurationError(
                    f"{function.name} is a task already. Move {', '.join(options)} to its own decorator."
                )
            task = function if isinstance(function, Task) else self._app.task(function, **options)
            written = Periodic(task.name, schedule, args, kwargs, None, timezone, catch_up, overlap)
            self._decorated.append((task.name if name is None else check_name(name), written))
            return task

        return declare

    def declared(self) -> dict[str, Definition]:
        """Every schedule that this program's code defines, checked."""
        return periodic.definitions(self._app, self._decorated)

    # At run time

    def set(
        self,
        name: str,
        signature: Signature,
        schedule: Schedule,
        *,
        timezone: str | tzinfo | None = None,
        catch_up: CatchUp = "latest",
        overlap: bool = False,
        using: Any = None,
    ) -> None:
        """Create or replace a schedule. It keeps its pause, and its next tick if `schedule` is the same."""
        if not isinstance(signature, Signature):
            values.refuse("What a schedule runs", signature, "one task's signature, such as report.s(42)")
        if signature.links or signature.errbacks:
            raise ConfigurationError(
                "A schedule runs one task, with no link or link_error. Schedule a task that calls "
                "self.replace() with the workflow."
            )
        call = (signature.args, signature.kwargs, signature.options)
        definition = Periodic(signature.task, schedule, *call, timezone, catch_up, overlap).definition(
            self._app
        )
        self._write(Change("set", self._undeclared(name), definition), using)

    def remove(self, name: str, *, using: Any = None) -> None:
        """Jobs that it has made already still run. Removing a schedule that isn't there does nothing."""
        self._write(Change("remove", self._undeclared(name)), using)

    def pause(self, name: str, *, using: Any = None) -> None:
        self._write(Change("pause", check_name(name)), using)

    def resume(self, name: str, *, using: Any = None) -> None:
        """The ticks that passed during the pause don't fire."""
        self._write(Change("resume", check_name(name)), using)

    def run_now(self, name: str, *, using: Any = None) -> AsyncResult:
        """One extra run, even if the schedule is paused or running. Its ticks stay where they are."""
        entry = self._find(name)
        if entry is None:
            raise _unknown(name)
        job = self.job_for(entry, datetime.now(UTC))
        # Never through a broker: the next tick looks for this job's row.
        enqueue.enqueue(Table(self._app), [job], using=using)
        self._write(Change("run", entry.name, job=job.id), using)
        return self._app.AsyncResult(job.id)

    def get(self, name: str) -> ScheduleInfo | None:
        entry = self._find(name)
        return None if entry is None else ScheduleInfo.of(entry)

    def list(self, limit: int = 100, after: str | None = None) -> list[ScheduleInfo]:
        """The committed schedules, by name. For the next page, pass the last name as `after`."""
        page = (check_name(after) if after else "", values.whole(1)("limit", limit))
        entries = self._app.database.autocommit(schedule_changes.listing, self._app.name, *page)
        return [ScheduleInfo.of(entry) for entry in entries]

    def job_for(self, entry: Entry, tick: datetime) -> NewJob:
        definition, tasks = entry.definition, self._app.tasks
        making = ([definition.payload], definition.call, Meta(scheduled_at=tick, schedule=entry.name))
        try:
            return tasks.plan(definition.task).jobs(*making)[0]
        except NotRegistered, UnknownArguments, MalformedPayload:
            # Another release set it. Leave the job for a worker that understands it.
            return tasks.foreign(definition.task).jobs(*making)[0]

    def _find(self, name: str) -> Entry | None:
        return self._app.database.autocommit(schedule_changes.find, self._app.name, check_name(name))

    def _undeclared(self, name: str) -> str:
        name = check_name(name)
        if name in self._app.conf.beat_schedule or name in dict(self._decorated):
            raise ConfigurationError(
                f"The schedule {name!r} is declared in code. Change it there, or pause it."
            )
        return name

    def _write(self, change: Change, using: Any) -> None:
        database, app = self._app.database, self._app.name
        found = True

        def write(connection: Connection) -> None:
            nonlocal found
            if connection.engine is database.engine:
                found = schedule_changes.apply_now(connection, app, change)
            else:
                schedule_changes.request(connection, app, change)

        enqueue.write(database, write, using=using)
        if not found and change.kind in ("pause", "resume"):
            raise _unknown(change.name)


def _unknown(name: str) -> ConfigurationError:
    return ConfigurationError(
        f"There is no schedule {name!r}. One that is declared in code exists once a worker has started."
    )
