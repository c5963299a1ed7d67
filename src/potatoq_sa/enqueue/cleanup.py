"""Leaving no session behind: after a job, and in the child of a fork."""

import gc
import logging
import os
from contextlib import suppress
from weakref import WeakSet

from sqlalchemy import Engine, QueuePool
from sqlalchemy.util import greenlet_spawn

from potatoq_sa.enqueue import activity, recent, sources
from potatoq_sa.enqueue.internals import live_sessions
from potatoq_sa.enqueue.watching import used_engines

log = logging.getLogger("potatoq_sa")

# Collecting these would roll back or close connections that the parent process is still using.
_inherited: list[object] = []
_other_engines: WeakSet[Engine] = WeakSet()


def close_sessions() -> None:
    """Close the sessions used in this context, and take them out of their scopes."""
    sessions = recent.sessions()
    for scope in sources.scopes:
        with suppress(RuntimeError):  # the scope is an application context or a task, and there is none
            scoped = scope.registry() if scope.registry.has() else None
            if getattr(scoped, "sync_session", scoped) in sessions:
                scope.registry.clear()
    for session in sessions:
        try:
            session.close()
        except Exception:
            log.exception("A session that a task left open could not be closed.")
    recent.references.set(())


async def aclose_sessions() -> None:
    await greenlet_spawn(close_sessions)


def renew_every_pool_after_fork() -> None:
    """Also those of engines that no bound session uses. It looks at every object, so call it once."""
    _other_engines.update(each for each in gc.get_objects() if type(each) is Engine)


def _forget_the_parent() -> None:
    _inherited.extend(session for session in live_sessions() if session.in_transaction())
    bound_engines = (engine for source in sources.bound for engine in source.engines())
    for engine in {*used_engines, *bound_engines, *_other_engines}:
        if isinstance(engine.pool, QueuePool):  # other pools keep nothing, or an in-memory database
            _inherited.append(engine.pool)
            engine.dispose(close=False)
    for scope in sources.scopes:
        with suppress(RuntimeError):
            scope.registry.clear()
    recent.references.set(())
    activity.this_thread.sqlite_writers.clear()
    activity.this_thread.steered_sqlite_sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parent)
