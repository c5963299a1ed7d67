"""Background tasks that commit with your SQLAlchemy transaction."""

from importlib import import_module
from typing import TYPE_CHECKING

# Loaded on first use, so that a worker can start its fork server before it imports SQLAlchemy.
_HOMES = {
    "AsyncResult": "api.result",
    "GroupResult": "api.group_result",
    "Limit": "model.limits",
    "Potatoq": "api.app",
    "Request": "api.request",
    "Signature": "api.signatures",
    "Snooze": "model.exceptions",
    "Task": "api.task",
    "bind_session": "enqueue",
    "chain": "api.signatures",
    "chord": "api.signatures",
    "crontab": "model.crontab",
    "group": "api.signatures",
    "shared_task": "api.registry",
}

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq as Potatoq
    from potatoq_sa.api.group_result import GroupResult as GroupResult
    from potatoq_sa.api.registry import shared_task as shared_task
    from potatoq_sa.api.request import Request as Request
    from potatoq_sa.api.result import AsyncResult as AsyncResult
    from potatoq_sa.api.signatures import Signature as Signature
    from potatoq_sa.api.signatures import chain as chain
    from potatoq_sa.api.signatures import chord as chord
    from potatoq_sa.api.signatures import group as group
    from potatoq_sa.api.task import Task as Task
    from potatoq_sa.enqueue import bind_session as bind_session
    from potatoq_sa.model.crontab import crontab as crontab
    from potatoq_sa.model.exceptions import Snooze as Snooze
    from potatoq_sa.model.limits import Limit as Limit
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
