"""FastAPI runs each `def` dependency in a copy of the request's context, and then throws the copy away.

A session made there would be unknown to the endpoint. These wrappers carry it back out.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from types import ModuleType
from typing import Any
from weakref import ref

from sqlalchemy.orm import Session

from potatoq_sa.enqueue import activity, recent
from potatoq_sa.enqueue.watching import default_bind
from potatoq_sa.model.exceptions import ConfigurationError


class _Carrier:
    """Runs a function, or enters a context manager, and remembers the sessions that it used."""

    def __init__(self, subject: Any) -> None:
        self._subject = subject
        self._sessions: tuple[ref[Session], ...] = ()

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._remembering(self._subject(*args, **kwargs))

    def __enter__(self) -> Any:
        return self._remembering(self._subject.__enter__())

    def __exit__(self, *exception: Any) -> Any:
        return self._subject.__exit__(*exception)

    def unload(self) -> None:
        recent.adopt(self._sessions)
        for session in recent.sessions():
            if (bind := default_bind(session)) is not None and bind.dialect.name == "sqlite":
                activity.this_thread.steered_sqlite_sessions.add(session)

    def _remembering(self, value: Any) -> Any:
        self._sessions = recent.references.get()
        return value


def carry_sessions_out_of_threads(dependencies: ModuleType) -> None:
    names = vars(dependencies)
    try:
        run, enter = names["run_in_threadpool"], names["contextmanager_in_threadpool"]
    except KeyError as missing:
        raise ConfigurationError(
            f"This FastAPI has no {missing} in {dependencies.__name__}, so tasks could be sent before their "
            "transaction commits. Upgrade potatoq-sa, or go back to an earlier FastAPI."
        ) from None

    async def run_in_threadpool(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        carrier = _Carrier(function)
        value = await run(carrier.call, *args, **kwargs)
        carrier.unload()
        return value

    @asynccontextmanager
    async def contextmanager_in_threadpool(manager: AbstractContextManager[Any]) -> AsyncIterator[Any]:
        carrier = _Carrier(manager)
        async with enter(carrier) as value:
            carrier.unload()
            yield value

    names.update(
        run_in_threadpool=run_in_threadpool, contextmanager_in_threadpool=contextmanager_in_threadpool
    )
