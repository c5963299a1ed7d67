"""`using=`, and sessions that have joined an outer transaction."""

from contextlib import suppress

import pytest
from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import SAWarning

from potatoq_sa.enqueue import current_connection, write
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store.database import Database
from tests.bindings import Declined, Order, every_driver, labels, on, place_order, real, strict

pytest_plugins = ["tests.bindings"]
pytestmark = strict

both_endings = pytest.mark.parametrize("ending", ["commit", "rollback"])
both_join_modes = pytest.mark.parametrize("mode", ["rollback_only", "create_savepoint"])


async def jobs_seen_by(connection):
    return labels(await connection.scalars(text("SELECT payload FROM potatoq_jobs ORDER BY seq")))


@every_driver
async def test_using_an_unbound_session_holds_even_after_mere_reads(shop, queue):
    async with shop.session(bound=False) as session:
        for ending in ("rollback", "commit"):
            queue.task.apply_async((f"unbegun {ending}",), using=real(session))
            await getattr(session, ending)()
            await session.execute(select(1))
            await queue.task.aapply_async((f"read {ending}",), using=real(session))
            await getattr(session, ending)()
    assert queue.jobs() == ["unbegun commit", "read commit"]


@every_driver
@both_endings
async def test_using_a_connection_follows_its_transaction_and_savepoints(shop, queue, other_queue, ending):
    async with shop.connect() as connection:

        async def enqueue(label):
            queue.task.apply_async((label,), using=real(connection))
            await other_queue.task.aapply_async((label,), using=real(connection))

        async with connection.begin_nested():
            await enqueue("leading savepoint")
        await enqueue("plain")
        with suppress(Declined):
            async with connection.begin_nested():
                await enqueue("dropped")
                await connection.execute(insert(Order))
                raise Declined
        assert await jobs_seen_by(connection) == ["leading savepoint", "plain"]
        await enqueue("last")
        assert queue.jobs() == other_queue.jobs() == []
        await getattr(connection, ending)()
        await connection.execute(insert(Order))
        await connection.commit()
    kept = ["leading savepoint", "plain", "last"] if ending == "commit" else []
    assert queue.jobs() == other_queue.jobs() == kept


@on("psycopg", "asyncpg")
async def test_a_connection_wakes_workers_only_at_its_commit(shop, queue):
    advisory_locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    async with shop.connect() as connection:
        queue.task.apply_async(("a",), using=real(connection))
        assert await jobs_seen_by(connection) == ["a"]
        assert await connection.scalar(text(advisory_locks)) == 0
        statements = []
        event.listen(shop.sync_engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        await connection.commit()
    assert ["pg_notify" in statement for statement in statements] == [True]


@every_driver
@both_join_modes
@both_endings
async def test_jobs_of_a_joined_session_follow_the_outer_transaction(shop, queue, other_queue, mode, ending):
    def enqueue(label):
        queue.task.delay(label)
        other_queue.task.delay(label)

    async with shop.connect() as outer:
        await outer.execute(insert(Order))
        async with shop.session(bind=real(outer), join_transaction_mode=mode) as session:
            await place_order(session)
            enqueue("held")
            with suppress(Declined):
                async with session.begin_nested():
                    enqueue("dropped")
                    raise Declined
            await session.commit()
            enqueue("between transactions")
            await session.execute(select(Order))
            enqueue("after a read")
        kept = ["held", "between transactions", "after a read"]
        assert await jobs_seen_by(outer) == kept
        assert queue.jobs() == other_queue.jobs() == []
        await getattr(outer, ending)()
    assert queue.jobs() == other_queue.jobs() == (kept if ending == "commit" else [])


@every_driver
async def test_a_joined_sessions_jobs_share_the_fate_of_its_writes(shop, queue):
    async with shop.connect() as outer:
        await outer.execute(insert(Order))
        async with shop.session(bind=real(outer), join_transaction_mode="create_savepoint") as session:
            await place_order(session, id=10)
            queue.task.delay("rolled back")
            await session.rollback()
        async with shop.session(bind=real(outer)) as session:
            await place_order(session, id=11)
            queue.task.delay("closed")
        async with shop.session(bind=real(outer)) as session:
            await place_order(session, id=12)
            queue.task.delay("still open")
            await outer.commit()
    assert (queue.jobs(), queue.orders()) == (["closed", "still open"], [1, 11, 12])


@every_driver
async def test_a_factory_pointed_at_a_connection_keeps_every_job_in_its_transaction(shop, queue):
    database = Database(queue.url)
    async with shop.connect() as outer:
        await outer.execute(insert(Order))
        shop.factory.configure(bind=real(outer))
        queue.task.delay("no session")
        assert await outer.run_sync(lambda connection: current_connection(database) is connection)
        assert await jobs_seen_by(outer) == ["no session"]
    assert queue.jobs() == []
    database.close()


@every_driver
async def test_any_other_write_to_the_store_follows_the_same_rule(shop, queue):
    database = Database(queue.url)

    def pause(name):
        statement = text("INSERT INTO potatoq_pauses (app, kind, name) VALUES ('shop', 'queue', :name)")
        write(database, lambda connection: connection.execute(statement, {"name": name}))

    pause("now")
    async with shop.session() as session:
        for ending in ("rollback", "commit"):
            await place_order(session)
            pause(ending)
            await getattr(session, ending)()
    assert queue.column("SELECT name FROM potatoq_pauses ORDER BY name") == ["commit", "now"]
    database.transaction(lambda connection: connection.execute(text("DELETE FROM potatoq_pauses")))
    database.close()


@on("pysqlite")
async def test_using_an_engine_is_refused(shop, queue):
    with pytest.raises(ConfigurationError, match="takes a session or an open connection, not Engine"):
        queue.task.apply_async(("a",), using=shop.engine)


@on("psycopg", "pysqlite")
async def test_rolling_back_a_savepoint_drops_the_jobs_of_those_still_open_in_it(shop, queue, other_queue):
    def enqueue(label):
        for each in (queue, other_queue):
            each.task.apply_async((label,), using=connection)

    with shop.engine.begin() as connection:
        connection.execute(insert(Order))
        enqueue("kept")
        outer = connection.begin_nested()
        enqueue("outer")
        connection.begin_nested()
        enqueue("inner")
        with pytest.warns(SAWarning, match="deassociated"):
            outer.rollback()
    assert queue.jobs() == other_queue.jobs() == ["kept"]
