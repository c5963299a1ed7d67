"""The bound sessions that this thread or asyncio task has used, most recent first.

The tuple is immutable, so a child task starts with its parent's sessions and shares none with its siblings.
"""

from collections.abc import Iterable
from contextvars import ContextVar
from weakref import ref

from sqlalchemy.orm import Session

_IDLE_SESSIONS_KEPT = 16

references: ContextVar[tuple[ref[Session], ...]] = ContextVar("potatoq_sessions", default=())


def touch(reference: ref[Session]) -> None:
    known = references.get()
    if known and known[0] is reference:
        return
    kept = [reference]
    for other in known:
        session = other()
        if session is None or other is reference:
            continue
        if len(kept) < _IDLE_SESSIONS_KEPT or session.in_transaction():
            kept.append(other)
    references.set(tuple(kept))


def adopt(others: Iterable[ref[Session]]) -> None:
    """Take on another context's sessions, as more recent than this one's."""
    for reference in reversed(list(others)):
        touch(reference)


def sessions() -> list[Session]:
    return [session for reference in references.get() if (session := reference()) is not None]


def sessions_were_used() -> bool:
    return references.get() != ()
