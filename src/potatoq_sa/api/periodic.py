"""Schedules as users write them: `@app.periodic`, and the entries of `beat_schedule`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import tzinfo
from typing import Any

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError, PotatoqError
from potatoq_sa.model.schedule import CatchUp, Definition, check_catch_up, check_repeatable_call
from potatoq_sa.model.ticks import Schedule, recurrence
lazy from potatoq_sa.api.app import Potatoq


@dataclass(frozen=True)
class Periodic:
    """Its task and time zone are looked up late, since the app may be configured after it is written."""

    task: str
    schedule: Schedule
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    options: Mapping[str, Any] | None = None
    timezone: str | tzinfo | None = None
    catch_up: CatchUp = "latest"
    overlap: bool = False

    def __post_init__(self) -> None:
        recurrence(self.schedule, self.timezone)
        check_catch_up(self.catch_up)

    @classmethod
    def from_setting(cls, entry: object) -> Periodic:
        if not (isinstance(entry, Mapping) and {"task", "schedule"} <= entry.keys()):
            raise ConfigurationError('An entry of beat_schedule is a dict with a "task" and a "schedule".')
        known = [each.name for each in fields(cls)]
        for key in entry.keys() - known:
            raise ConfigurationError(values.unknown("key", str(key), known))
        if not isinstance(entry.get("options") or {}, Mapping):
            values.refuse("options", entry["options"], "a dict")
        task = values.label("task", getattr(entry["task"], "name", entry["task"]))
        return cls(**{**entry, "task": task})

    def definition(self, app: Potatoq) -> Definition:
        plan = app.tasks.plan(self.task)
        return Definition(
            plan.name,
            plan.encode(self.args, self.kwargs),
            recurrence(self.schedule, self.timezone or app.conf.timezone),
            check_repeatable_call(self.options or {}),
            self.catch_up,
            values.flag("overlap", self.overlap),
        )


def definitions(app: Potatoq, decorated: Sequence[tuple[str, Periodic]]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for given, entry in [*decorated, *app.conf.beat_schedule.items()]:
        name = check_name(given)
        with _naming(name):
            periodic = entry if isinstance(entry, Periodic) else Periodic.from_setting(entry)
            definition = periodic.definition(app)
            if found.setdefault(name, definition) != definition:
                raise ConfigurationError("It is declared twice. Give one of the two another name=.")
    return found


def check_name(name: object) -> str:
    return values.label("A schedule's name", name)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except PotatoqError as error:
        raise ConfigurationError(f"The schedule {name!r}: {error}") from None
