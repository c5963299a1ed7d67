"""`bind_session`'s sources, and what the worker does with them."""

import asyncio
import contextvars
import os
import subprocess
import sys

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from potatoq_sa import bind_session
from potatoq_sa.enqueue import (
    aclose_sessions,
    bound_engine,
    close_sessions,
    open_session,
    sessions_were_used,
    watch,
)
from potatoq_sa.enqueue.sources import unbind_all
from potatoq_sa.model.exceptions import ConfigurationError
from tests.bindings import Order, on, place_order, strict

pytest_plugins = ["tests.bindings"]
pytestmark = strict


@on("pysqlite")
@pytest.mark.parametrize("kind", ["sessionmaker", "scoped", "class", "made before binding"])
def test_every_kind_of_source_holds_jobs_once(queue, kind):
    maker = sessionmaker(queue.observer)
    source = {"scoped": scoped_session(maker), "class": Session}.get(kind, maker)
    early = maker() if kind == "made before binding" else None
    assert bind_session(bind_session(source)) is source
    with early or (Session(queue.observer) if kind == "class" else source()) as session:
        for ending in ("rollback", "commit"):
            session.add(Order())
            queue.task.delay(ending)
            getattr(session, ending)()
    assert (queue.jobs(), bound_engine()) == (["commit"], queue.observer)
    assert open_session(asynchronous=False).bind is queue.observer
    assert open_session(asynchronous=True) is None


@on("aiosqlite")
async def test_the_async_session_class_can_be_bound(shop, queue):
    unbind_all()
    bind_session(AsyncSession)
    assert bound_engine() is open_session(asynchronous=True) is None
    async with AsyncSession(shop.engine) as session:
        session.add(Order())
        queue.task.delay("dropped")
        await session.rollback()
    assert (queue.jobs(), bound_engine()) == ([], shop.sync_engine)
    assert open_session(asynchronous=True).bind is shop.engine
    assert open_session(asynchronous=False) is None


@on("pysqlite", "aiosqlite")
async def test_one_session_can_be_watched(shop, queue):
    async with shop.session(bound=False) as session:
        watch(session)
        await place_order(session)
        queue.task.delay("dropped")
        await session.rollback()
    assert queue.jobs() == []


@pytest.mark.parametrize("wrong", [Session(), "sqlite://", dict, None])
def test_anything_else_is_refused_with_the_fix(wrong):
    with pytest.raises(ConfigurationError, match="Pass a sessionmaker"):
        bind_session(wrong)


@on("psycopg")
def test_closing_after_a_job_leaves_the_next_a_clean_session(queue):
    maker = sessionmaker(queue.observer)
    scoped = bind_session(scoped_session(maker))

    def job():
        assert not sessions_were_used()
        left_open = [scoped(), maker()]
        for session in left_open:
            assert session.scalar(text("SELECT 1")) == 1
            with pytest.raises(Exception, match="division by zero"):
                session.execute(text("SELECT 1 / 0"))
        assert sessions_were_used()
        close_sessions()
        assert queue.observer.pool.checkedout() == 0
        return left_open[0]

    assert contextvars.Context().run(job) is not contextvars.Context().run(job)


@on("asyncpg")
async def test_closing_after_an_async_job_returns_its_connections(shop, queue):
    scoped = bind_session(async_scoped_session(shop.factory, asyncio.current_task))
    left_open = [scoped(), shop.factory()]
    for session in left_open:
        await place_order(session)
    await aclose_sessions()
    assert (shop.engine.pool.checkedout(), queue.orders()) == (0, [])
    assert scoped() is not left_open[0]


@on("psycopg")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_no_connection_with_its_parent(queue):
    backend = text("SELECT pg_backend_pid()")
    scoped = bind_session(scoped_session(sessionmaker(queue.observer)))
    scoped.add(Order())
    in_use = scoped.scalar(backend)
    [pooled] = queue.column(backend.text)
    if (child := os.fork()) == 0:
        try:
            own = scoped.scalar(backend)
            queue.task.delay("child")
            scoped.remove()
            os._exit(own in (in_use, pooled))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    scoped.commit()
    assert (queue.orders(), queue.jobs()) == ([1], ["child"])


def test_binding_imports_no_framework():
    program = (
        "import sys, potatoq_sa, sqlalchemy.orm\n"
        "potatoq_sa.bind_session(sqlalchemy.orm.sessionmaker())\n"
        "print([name for name in ('flask', 'fastapi', 'starlette', 'alembic') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
