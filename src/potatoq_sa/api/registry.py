"""`app.tasks`: an app's own tasks, and the shared ones that belong to every app."""

from collections.abc import Iterator, Mapping
from types import MethodType
from typing import Any

from potatoq_sa.api.declaring import Declare
from potatoq_sa.api.plan import Plan
from potatoq_sa.api.task import Task
from potatoq_sa.model import topics, values
from potatoq_sa.model.exceptions import ConfigurationError, NotRegistered
from potatoq_sa.model.limits import Gate
lazy from potatoq_sa.api.app import Potatoq

AnyTask = Task[..., Any]

_shared: dict[str, AnyTask] = {}
_current: list[Potatoq] = []


def make_current(app: Potatoq) -> None:
    _current[:] = [app]


def current_app() -> Potatoq:
    """The app that shared tasks use: the newest, or in a worker the one that it serves."""
    if not _current:
        raise ConfigurationError("A shared task needs an app. Import the module that calls Potatoq() first.")
    return _current[0]


def _add(tasks: dict[str, AnyTask], task: AnyTask) -> None:
    for pattern in task.given.get("subscribe", ()):
        topics.check_pattern(task.name, pattern)
    names = {task.name, *task.given.get("aliases", ())}
    for other in tasks.values():
        # The same function comes again when its module is reloaded, or an app factory is called twice.
        if _origin(other) != _origin(task) and (
            both := names & {other.name, *other.given.get("aliases", ())}
        ):
            raise ConfigurationError(
                f"{both.pop()!r} already names {_origin(other)}. Give {_origin(task)} another name=."
            )
        if other.name != task.name:
            _check_shared_limits(task, other)
    tasks[task.name] = task


def _check_shared_limits(task: AnyTask, other: AnyTask) -> None:
    for option in ("concurrency", "rate_limit"):
        ours: Gate | None = task.given.get(option)
        theirs: Gate | None = other.given.get(option)
        if not (ours and theirs and ours.name and ours.name == theirs.name):
            continue
        if (ours.size, ours.window, len(ours.per)) != (theirs.size, theirs.window, len(theirs.per)):
            raise ConfigurationError(
                f"{task.name} and {other.name} share the {option} {ours.name!r} but give it different "
                "values. Define one Limit and use it in both."
            )


def _origin(task: AnyTask) -> str:
    return f"{task.function.__module__}.{getattr(task.function, '__qualname__', task.name)}"


def _share(task: AnyTask) -> None:
    _add(_shared, task)
    for app in _current:
        app.tasks.forget_plans()


shared_task = Declare(current_app, _share)


class Registry(Mapping[str, AnyTask]):
    def __init__(self, app: Potatoq) -> None:
        self._app = app
        self._own: dict[str, AnyTask] = {}
        self._plans: dict[str, Plan] = {}

    def __getitem__(self, name: str) -> AnyTask:
        return self._own.get(name) or _shared[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_shared | self._own)

    def __len__(self) -> int:
        return len(_shared | self._own)

    def add(self, task: AnyTask) -> None:
        _add(self._own, task)
        self.forget_plans()

    def forget_plans(self) -> None:
        self._plans.clear()

    def plan(self, name: str) -> Plan:
        """By a task's name or alias."""
        if plan := self._plans.get(name):
            return plan
        task = self.get(name) or next((t for t in self.values() if name in t.given.get("aliases", ())), None)
        if task is None:
            raise NotRegistered(values.unknown("task", name, self))
        function = MethodType(task.function, task) if task.given.get("bind") else task.function
        self._plans[name] = plan = Plan(self._app, task.name, function, task.given)
        return plan

    def plans(self) -> dict[str, Plan]:
        """Every name and alias that a worker can run."""
        names = [name for task in self.values() for name in (task.name, *task.given.get("aliases", ()))]
        return {name: self.plan(name) for name in names}

    def foreign(self, name: str) -> Plan:
        """For `send_task`, which takes nothing for granted about the task."""
        name = values.label("The task's name", name)
        key = f"\0{name}"
        if key not in self._plans:
            self._plans[key] = Plan(self._app, name, None, {})
        return self._plans[key]
