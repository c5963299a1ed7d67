"""Background tasks that commit with your SQLAlchemy transaction."""

# Lazy, so that a worker can start its fork server before it imports SQLAlchemy.
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.api.group_result import GroupResult
lazy from potatoq_sa.api.registry import shared_task
lazy from potatoq_sa.api.request import Request
lazy from potatoq_sa.api.result import AsyncResult
lazy from potatoq_sa.api.signatures import Signature, chain, chord, group
lazy from potatoq_sa.api.task import Task
lazy from potatoq_sa.enqueue import bind_session
lazy from potatoq_sa.model.crontab import crontab
lazy from potatoq_sa.model.exceptions import Snooze
lazy from potatoq_sa.model.limits import Limit

__all__ = [
    "AsyncResult",
    "GroupResult",
    "Limit",
    "Potatoq",
    "Request",
    "Signature",
    "Snooze",
    "Task",
    "bind_session",
    "chain",
    "chord",
    "crontab",
    "group",
    "shared_task",
]
