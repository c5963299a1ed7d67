"""An end of a transaction that is itself cut short loses no job, and leaves none to the next transaction."""

import asyncio
import warnings
from contextlib import suppress

import pytest
from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import DBAPIError

from tests.bindings import Order, Shop, on, on_postgres, place_order, real, strict

pytest_plugins = ["tests.bindings"]
pytestmark = strict


def cancel_at_the_pools_reset(shop):
    """After COMMIT or ROLLBACK, the pool awaits a rollback of its own."""
    event.listen(shop.sync_engine, "reset", lambda *_: asyncio.current_task().cancel(), once=True)


@on_postgres
async def test_jobs_of_a_session_that_failed_to_close_do_not_join_its_next_commit(shop, queue):
    async with shop.session() as session:
        await place_order(session)
        queue.task.delay("undone")
        backend = await session.scalar(text("SELECT pg_backend_pid()"))
        queue.column(f"SELECT pg_terminate_backend({backend})")
        with warnings.catch_warnings(action="ignore"), suppress(DBAPIError):
            await session.close()
        await place_order(session)
        queue.task.delay("committed")
        await session.commit()
    assert queue.jobs() == ["committed"]


@on("aiosqlite")
@pytest.mark.parametrize(("ending", "sent"), [("commit", ["first"]), ("rollback", [])])
async def test_cancelling_a_session_as_it_returns_its_connection(shop, other_queue, ending, sent):
    async def first():
        await place_order(session)
        other_queue.task.delay("first")
        cancel_at_the_pools_reset(shop)
        await getattr(session, ending)()

    async with shop.session() as session:
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(first())
        assert other_queue.jobs() == sent
        await place_order(session)
        other_queue.task.delay("second")
        await session.commit()
    assert other_queue.jobs() == [*sent, "second"]


@on("aiosqlite")
async def test_a_cancelled_commit_does_not_make_later_reads_hold_jobs(shop, queue):
    async with shop.session() as session:
        await place_order(session)
        cancel_at_the_pools_reset(shop)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(session.commit())
        await session.execute(select(Order))
        queue.task.delay("read")
        assert queue.jobs() == ["read"]


@on("aiosqlite")
async def test_cancelling_a_rollback_while_it_sends_still_drops_the_held_jobs(shop, queue, other_queue):
    loop = asyncio.get_running_loop()

    def cancel_and_wait(*_):
        async def cancel():
            rollback.cancel()

        asyncio.run_coroutine_threadsafe(cancel(), loop).result()

    async with shop.connect() as connection:
        await connection.execute(insert(Order))
        queue.task.delay("waits for the lock")
        other_queue.task.apply_async(("undone",), using=real(connection))
        event.listen(queue.app.database.engine, "checkout", cancel_and_wait, once=True)
        with pytest.raises(asyncio.CancelledError):
            await (rollback := asyncio.create_task(connection.rollback()))
        await connection.execute(insert(Order))
        other_queue.task.apply_async(("committed",), using=real(connection))
        await connection.commit()
    assert other_queue.jobs() == ["committed"]


@on("aiosqlite")
def test_a_commit_still_sends_when_the_loop_can_start_no_more_threads(queue, other_queue, driver):
    async def commit_late():
        shop = Shop(queue.url, driver)
        try:
            for label in ("early", "late"):
                async with shop.begin() as session:
                    await place_order(session)
                    other_queue.task.delay(label)
                await asyncio.get_running_loop().shutdown_default_executor()
        finally:
            await shop.close()

    asyncio.run(commit_late())
    assert other_queue.jobs() == ["early", "late"]
