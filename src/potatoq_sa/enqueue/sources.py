"""`bind_session`: the factories and classes whose sessions hold jobs, for the whole process."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import (
    AsyncConnection,
    AsyncSession,
    async_scoped_session,
    async_session,
    async_sessionmaker,
)
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from potatoq_sa.enqueue import frameworks
from potatoq_sa.enqueue.internals import live_sessions
from potatoq_sa.enqueue.watching import Watch, watch
from potatoq_sa.model.exceptions import ConfigurationError

Scope = scoped_session[Any] | async_scoped_session[Any]


@dataclass(eq=False)
class Source:
    factory: Any  # a sessionmaker, an async_sessionmaker or a session class
    session_class: type[Any]
    restore: Callable[[], None] = lambda: None
    learned_bind: Any = None  # a bare class has no engine until a session is made with one

    @property
    def options(self) -> dict[str, Any]:
        return {} if isinstance(self.factory, type) else self.factory.kw

    @property
    def flask_engines(self) -> dict[Any, dict[str | None, Any]]:
        """Flask-SQLAlchemy's engines, for each Flask app that uses it."""
        return dict(getattr(self.options.get("db"), "_app_engines", {}))

    def flask_app(self) -> Any | None:
        apps = list(self.flask_engines)
        return apps[0] if len(apps) == 1 else None

    def bind(self) -> Engine | Connection | None:
        bind = self.options.get("bind")
        if bind is None and "db" in self.options and (engines := self.flask_engines):
            flask = sys.modules["flask"]
            app = flask.current_app._get_current_object() if flask.has_app_context() else self.flask_app()
            bind = engines.get(app, {}).get(None)
        if bind is None and len(binds := set((self.options.get("binds") or {}).values())) == 1:
            bind = binds.pop()
        return _sync_face(bind or self.learned_bind)

    def engines(self) -> Iterator[Engine]:
        binds = [self.options.get("bind"), self.learned_bind, *(self.options.get("binds") or {}).values()]
        binds += [bind for engines in self.flask_engines.values() for bind in engines.values()]
        return (face.engine for bind in binds if (face := _sync_face(bind)) is not None)


bound: list[Source] = []
scopes: list[Scope] = []


def bind_session[S](source: S) -> S:
    """Make tasks enqueued in a transaction of these sessions wait for its COMMIT.

    `source` is a `sessionmaker`, `async_sessionmaker`, `scoped_session` (such as Flask-SQLAlchemy's
    `db.session`), `async_scoped_session`, or a `Session` or `AsyncSession` class. It is returned.
    """
    factory: Any = (
        source.session_factory if isinstance(source, scoped_session | async_scoped_session) else source
    )
    is_class = isinstance(factory, type) and issubclass(factory, Session | AsyncSession)
    if not is_class and not isinstance(factory, sessionmaker | async_sessionmaker):
        given = factory.__name__ if isinstance(factory, type) else f"a {type(factory).__name__} object"
        raise ConfigurationError(
            f"bind_session() needs what makes your sessions, not {given}. Pass a sessionmaker, "
            "async_sessionmaker, scoped_session (such as db.session), or Session or AsyncSession class."
        )
    if isinstance(source, scoped_session | async_scoped_session) and source not in scopes:
        scopes.append(source)
    if not any(known.factory is factory for known in bound):
        frameworks.integrate()
        bound.append(_watch_sessions_of(factory))
    return source


def unbind_all() -> None:
    """For tests that bind sources of their own."""
    while bound:
        bound.pop().restore()
    scopes.clear()


def bound_engine() -> Engine | None:
    return next((bind.engine for source in bound if (bind := source.bind()) is not None), None)


def bound_connections() -> list[Connection]:
    """Test fixtures point a whole factory at one connection."""
    return [bind for source in bound if isinstance(bind := source.bind(), Connection)]


def bound_flask_app() -> Any | None:
    return next((app for source in bound if (app := source.flask_app()) is not None), None)


def open_session(*, asynchronous: bool) -> Session | AsyncSession | None:
    """A new session from the first bound source of that kind that knows where to connect."""
    for source in bound:
        if issubclass(source.session_class, AsyncSession) != asynchronous:
            continue
        make: Callable[..., Session | AsyncSession] = source.factory
        if source.learned_bind is not None:
            return make(bind=source.learned_bind)
        if not isinstance(source.factory, type):
            return make()
    return None


def _watch_sessions_of(factory: Any) -> Source:
    """SQLAlchemy has no event for a new session, so wrap the constructor of the factory's own class."""
    made_so_far = factory if isinstance(factory, type) else factory.class_
    if isinstance(factory, async_sessionmaker):  # unlike a sessionmaker, it has no class of its own
        factory.class_ = type(made_so_far.__name__, (made_so_far,), {})
    session_class: Any = factory if isinstance(factory, type) else factory.class_
    construct = session_class.__init__
    source = Source(factory, session_class, partial(setattr, session_class, "__init__", construct))

    @wraps(construct)
    def construct_and_watch(session: Any, *args: Any, **kwargs: Any) -> None:
        construct(session, *args, **kwargs)
        watch(session)
        if factory is session_class and source.learned_bind is None:
            bind = getattr(session, "bind", None)
            source.learned_bind = bind.engine if isinstance(bind, Connection | AsyncConnection) else bind

    session_class.__init__ = construct_and_watch
    for session in live_sessions():
        if isinstance(async_session(session) or session, made_so_far) and (
            made_so_far is session_class or session.bind is source.bind()
        ):
            Watch.of(session)
    return source


def _sync_face(bind: Any) -> Engine | Connection | None:
    face: Engine | Connection | None = getattr(bind, "sync_connection", None) or getattr(
        bind, "sync_engine", bind
    )
    return face
