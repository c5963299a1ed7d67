"""Background tasks that commit with your SQLAlchemy transaction."""

from potatoq_sa.api.app import Potatoq
from potatoq_sa.api.group_result import GroupResult
from potatoq_sa.api.registry import shared_task
from potatoq_sa.api.request import Request
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.api.signatures import Signature, chain, chord, group
from potatoq_sa.api.task import Task
from potatoq_sa.enqueue import bind_session
from potatoq_sa.model.crontab import crontab
from potatoq_sa.model.exceptions import Snooze
from potatoq_sa.model.limits import Limit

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
