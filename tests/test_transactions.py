"""When a job waits for COMMIT, and when it doesn't."""

import asyncio
import contextvars
import gc
import threading
import warnings
from contextlib import suppress

import pytest
from sqlalchemy import event, insert, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from potatoq_sa.enqueue.effects import Effect, effect_of
from potatoq_sa.model.exceptions import EncodeError
from tests.bindings import (
    MYSQL_DRIVERS,
    POSTGRES_DRIVERS,
    SQLITE_DRIVERS,
    Declined,
    Order,
    Queue,
    every_driver,
    on,
    on_postgres,
    on_servers,
    on_sqlite,
    place_order,
    strict,
)

pytest_plugins = ["tests.bindings"]
pytestmark = strict


@every_driver
async def test_a_job_appears_with_its_commit(shop, queue):
    async with shop.session() as session:
        await place_order(session)
        queue.task.delay("a")
        await queue.task.adelay("b")
        assert queue.jobs() == []
        await session.commit()
        assert queue.jobs() == ["a", "b"]
        await place_order(session)
        await session.commit()
    assert queue.jobs() == ["a", "b"]


@every_driver
async def test_an_explicit_transaction_holds_a_job_before_its_first_write(shop, queue):
    with suppress(Declined):
        async with shop.begin() as session:
            queue.task.delay("declined")
            await place_order(session)
            raise Declined
    async with shop.begin():
        queue.task.delay("alone")
        assert queue.jobs() == []
    assert (queue.jobs(), queue.orders()) == (["alone"], [])


@every_driver
async def test_reads_hold_nothing(shop, queue, driver):
    async with shop.begin() as session:
        await place_order(session)
    reads = ["WITH o AS (SELECT 'DELETE FROM x' AS a) SELECT * FROM o", "/* UPDATE */ -- INSERT\nSELECT 1"]
    if driver in POSTGRES_DRIVERS:
        reads.append("SET LOCAL statement_timeout = 60000")
    async with shop.session() as session:
        order = await session.get(Order, 1)
        for sql in reads:
            await session.execute(text(sql))
        order.item = "potato"
        queue.task.delay("read")
        assert queue.jobs() == ["read"]


@every_driver
async def test_the_refresh_after_a_commit_holds_nothing(shop, queue):
    async with shop.session() as session:
        order = await place_order(session)
        await session.commit()
        await session.refresh(order)
        queue.task.delay(order.id)
    assert queue.jobs() == [1]


@every_driver
async def test_every_kind_of_write_holds(shop, queue, driver):
    async with shop.begin() as session:
        await place_order(session)

    async def through_the_connection(session):
        await (await session.connection()).exec_driver_sql("UPDATE orders SET item = 'leek'")

    async def pending_change(session):
        (await session.get(Order, 1)).item = "leek"

    async def pending_insert(session):
        session.add(Order())

    async def pending_delete(session):
        await session.delete(await session.get(Order, 1))

    statements = [
        text("UPDATE orders SET item = 'leek'"),
        select(Order).with_for_update(),
    ]
    if driver in MYSQL_DRIVERS:
        statements.append(text("REPLACE INTO orders (id, item) VALUES (1, 'leek')"))
    else:
        statements.append(text("WITH o AS (SELECT 1) DELETE FROM orders WHERE id = 9"))
    if driver in POSTGRES_DRIVERS:
        statements.append(select(insert(Order).values(item="leek").returning(Order.id).cte()))
    writes = [through_the_connection, pending_change, pending_insert, pending_delete]
    writes += [lambda session, statement=statement: session.execute(statement) for statement in statements]
    for number, write in enumerate(writes):
        async with shop.session() as session:
            await write(session)
            queue.task.delay(number)
            await session.rollback()
    assert queue.jobs() == []


@pytest.mark.parametrize(
    ("sql", "effect"),
    [
        ("(SELECT 1) UNION (SELECT 2);", None),
        ("SELECT o.update, \"into\", $x$ ; DROP $x$, E'\\'; INTO' FROM o WHERE a = %(into)s", None),
        ("EXPLAIN UPDATE t SET a = 1", None),
        ("EXPLAIN ANALYZE UPDATE t SET a = 1", Effect.WRITES),
        ("select 1; delete from t", Effect.WRITES),
        ("WITH u AS (UPDATE s.t AS x SET a = 1 RETURNING a) SELECT * FROM u", Effect.WRITES),
        ("SELECT '--' FROM t FOR NO KEY UPDATE", Effect.WRITES),
        ("SELECT * INTO copy FROM t", Effect.WRITES),
        ("CALL restock()", Effect.WRITES),
        ("begin immediate", Effect.LOCKS_DATABASE),
        ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY", Effect.FORBIDS_WRITES),
    ],
)
def test_a_statement_is_judged_by_its_keywords_alone(sql, effect):
    assert effect_of(sql) is effect


@every_driver
async def test_delay_on_commit_holds_in_any_open_transaction(shop, queue):
    async with shop.session() as session:
        queue.task.delay_on_commit("no transaction")
        for ending in ("rollback", "commit"):
            await session.execute(select(Order))
            queue.task.delay_on_commit(ending)
            assert queue.jobs() == ["no transaction"]
            await getattr(session, ending)()
    assert queue.jobs() == ["no transaction", "commit"]


@every_driver
async def test_writes_under_autocommit_hold_nothing(open_shop, queue):
    async with open_shop(isolation_level="AUTOCOMMIT").begin() as session:
        await place_order(session)
        queue.task.delay("engine")
        assert queue.jobs() == ["engine"]
    async with open_shop().session() as session:
        await session.connection(execution_options={"isolation_level": "AUTOCOMMIT"})
        await place_order(session)
        queue.task.delay("connection")
        assert queue.jobs() == ["engine", "connection"]


@every_driver
async def test_a_savepoint_drops_only_its_own_jobs_and_release_sends_nothing(shop, queue):
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay("before")
        with suppress(Declined):
            async with session.begin_nested():
                queue.task.delay("rolled back")
                async with session.begin_nested():
                    queue.task.delay("released into a rollback")
                raise Declined
        async with session.begin_nested():
            queue.task.delay("released")
            try:
                async with session.begin_nested():
                    queue.task.delay("failed flush")
                    await session.execute(insert(Order).values(id=1))
            except IntegrityError:
                queue.task.delay("handled")
        assert queue.jobs() == []
    assert queue.jobs() == ["before", "released", "handled"]


@every_driver
async def test_jobs_of_a_leading_savepoint_vanish_on_the_outer_rollback(shop, queue):
    async with shop.session() as session:
        async with session.begin_nested():
            await place_order(session)
            queue.task.delay("session")
        await session.rollback()
    assert queue.jobs() == []


@every_driver
async def test_listeners_enqueue_into_the_same_commit(shop, queue, driver):
    moments = ["before_commit", "before_flush", "after_flush", "after_flush_postexec"]
    async with shop.session() as session:

        def enqueue_at(moment):
            def listener(*_):
                queue.task.delay(moment)
                assert queue.jobs() == []

            event.listen(session.sync_session, moment, listener)

        for moment in moments:
            enqueue_at(moment)
        session.add(Order())
        await session.commit()
    assert queue.jobs() == moments
    if driver in POSTGRES_DRIVERS:
        assert (
            len(queue.column("SELECT xmin::text FROM orders UNION SELECT xmin::text FROM potatoq_jobs")) == 1
        )


@every_driver
async def test_a_job_that_misses_the_outbox_write_is_sent_after_commit(shop, queue):
    seen = []

    def enqueue_from_a_thread(connection):
        thread = threading.Thread(target=contextvars.copy_context().run, args=(queue.task.delay, "late"))
        thread.start()
        thread.join()
        seen.append(queue.jobs())

    event.listen(shop.sync_engine, "commit", enqueue_from_a_thread)
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay("early")
    assert (seen, queue.jobs()) == ([[]], ["early", "late"])


@on("asyncpg", "aiosqlite", "aiomysql")
async def test_child_tasks_join_their_parents_transaction_and_siblings_do_not(shop, queue):
    written, sibling_done = asyncio.Event(), asyncio.Event()

    async def declined():
        async with shop.session() as session:
            await asyncio.create_task(place_order(session))
            queue.task.delay("parent")
            await asyncio.create_task(queue.task.adelay("child"))
            written.set()
            await sibling_done.wait()
            await session.rollback()

    async def sibling():
        await written.wait()
        queue.task.delay("sibling")
        sibling_done.set()

    await asyncio.gather(declined(), sibling())
    assert queue.jobs() == ["sibling"]


@on_postgres
async def test_a_read_only_transaction_sends_after_commit(shop, open_shop, queue):
    async with shop.begin() as session:
        await session.execute(text("SET TRANSACTION READ ONLY"))
        queue.task.delay("statement")
    async with open_shop(execution_options={"postgresql_readonly": True}).begin() as session:
        await session.execute(select(Order))
        queue.task.delay("option")
    async with shop.begin() as session:
        await session.execute(text("SELECT set_config('transaction_read_only', 'on', true)"))
        queue.task.delay("unannounced")
        assert queue.jobs() == ["statement", "option"]
    assert queue.jobs() == ["statement", "option", "unannounced"]


@every_driver
@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_a_job_enqueued_once_the_transaction_is_over_is_sent_now(shop, queue, ending):
    seen = []

    def listener(session):
        queue.task.delay(ending)
        seen.append(queue.jobs())

    async with shop.session() as session:
        event.listen(session.sync_session, f"after_{ending}", listener)
        await place_order(session)
        await getattr(session, ending)()
    assert seen == [[ending]]


@on(*POSTGRES_DRIVERS, *SQLITE_DRIVERS)  # MySQL defers no constraint
async def test_a_failed_commit_drops_its_jobs_and_its_handler_sends_now(shop, queue, other_queue):
    for fails_in, columns in {"commit": {"follows": 99}, "flush": {"id": 5}}.items():
        async with shop.session() as session:
            await session.execute(insert(Order).values(id=5))
            session.add(Order(**columns))
            queue.task.delay("dropped")
            other_queue.task.delay("dropped")
            with pytest.raises(IntegrityError):
                await session.commit()
            queue.task.delay(fails_in)
            assert queue.jobs()[-1] == fails_in
    assert (queue.jobs(), other_queue.jobs(), queue.orders()) == (["commit", "flush"], [], [])


@on(*POSTGRES_DRIVERS, *SQLITE_DRIVERS)  # on MySQL it takes a deadlock: see test_mysql_outbox.py
async def test_a_swallowed_error_that_undoes_the_writes_drops_the_jobs(shop, queue, other_queue, driver):
    fatal = "INSERT OR ROLLBACK INTO orders VALUES (1, 'a', NULL)" if "sqlite" in driver else "SELECT 1 / 0"
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay("dropped")
        other_queue.task.delay("dropped")
        with suppress(DBAPIError):
            await session.execute(text(fatal))
    assert (queue.jobs(), other_queue.jobs(), queue.orders()) == ([], [], [])


@on_sqlite
async def test_a_swallowed_error_that_keeps_the_writes_keeps_the_jobs(shop, queue):
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay("kept")
        with suppress(IntegrityError):
            await session.execute(insert(Order).values(id=1))
    async with shop.begin() as session:
        await place_order(session, id=2)
        queue.task.delay("undone")
        with suppress(IntegrityError):
            await session.execute(insert(Order).values(id=1).prefix_with("OR ROLLBACK"))
        await place_order(session, id=3)
        queue.task.delay("written since")
    async with shop.begin() as session:
        async with session.begin_nested():
            await place_order(session, id=4)
            queue.task.delay("released")
        with suppress(DBAPIError):
            await session.execute(text("SELECT nothing"))
    assert (queue.jobs(), queue.orders()) == (["kept", "written since", "released"], [1, 3, 4])


@on_servers
async def test_of_two_sessions_the_latest_writer_holds_else_the_latest_explicit(shop, queue):
    async with shop.session() as first, shop.session() as second:
        await place_order(first)
        await place_order(second)
        queue.task.delay("second wrote last")
        await first.execute(select(1))
        queue.task.delay("first was used last")
        await second.commit()
        assert queue.jobs() == ["second wrote last"]
        async with second.begin():
            queue.task.delay("a writer beats an explicit begin")
        await first.rollback()
        with suppress(Declined):
            async with first.begin():
                async with second.begin():
                    await shop.session().close()
                    queue.task.delay("second began last")
                raise Declined
    assert queue.jobs() == ["second wrote last", "second began last"]


@every_driver
async def test_closing_a_session_drops_its_jobs_with_a_warning(shop, queue):
    with pytest.warns(RuntimeWarning, match="Dropped shop.receipt: the session was closed") as caught:
        async with shop.session() as session:
            await place_order(session)
            await queue.task.adelay("forgotten")
    assert [warning.filename for warning in caught] == [__file__]
    assert queue.jobs() == []


@on("psycopg", "pysqlite")
async def test_a_collected_session_drops_its_jobs_with_a_warning(shop, queue):
    session = shop.session()
    await place_order(session)
    queue.task.delay("forgotten")
    with pytest.warns(RuntimeWarning, match="Dropped shop.receipt: the session was garbage-collected"):
        del session
        gc.collect()
    assert (queue.jobs(), queue.orders(), shop.engine.pool.checkedout()) == ([], [], 0)


@every_driver
async def test_a_write_after_a_sent_job_warns_once_for_its_call_site(shop, queue):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            async with shop.session() as session:
                await session.execute(select(Order))
                queue.task.delay("early")
                await place_order(session)
                await session.rollback()
    [warning] = [warning for warning in caught if warning.category is RuntimeWarning]
    assert "Session.begin()" in str(warning.message)
    assert (warning.filename, queue.jobs()) == (__file__, ["early", "early"])


@on("pysqlite", "aiosqlite")
async def test_an_id_that_no_flush_has_given_yet_is_refused_or_warned_of(shop, queue):
    @queue.app.task(name="shop.typed")
    def typed(order_id: int):
        pass

    async with shop.begin() as session:
        order = Order()
        session.add(order)
        with pytest.raises(EncodeError, match="order_id"):
            typed.delay(order.id)
        with pytest.warns(RuntimeWarning, match=r"None as argument 1.*Order.*flush\(\)") as caught:
            queue.task.delay(order.id)
        assert caught[0].filename == __file__
        await session.flush()
        queue.task.delay(None)


@on_postgres
async def test_what_cannot_be_seen_is_sent_now(shop, queue):
    async with shop.connect() as connection:
        await connection.execute(insert(Order))
        queue.task.delay("core")
    async with shop.session(bound=False) as session:
        await place_order(session)
        queue.task.delay("unbound")
    async with shop.session() as session:
        await session.execute(text("SELECT nextval('orders_id_seq')"))
        queue.task.delay("function")
    async with shop.session() as session:
        await place_order(session)
        thread = threading.Thread(target=contextvars.Context().run, args=(queue.task.delay, "thread"))
        thread.start()
        thread.join()
    assert queue.jobs() == ["core", "unbound", "function", "thread"]


@on_servers
async def test_enqueue_on_commit_false_sends_now(shop, queue):
    @queue.app.task(name="shop.audit", enqueue_on_commit=False)
    def audit(label):
        pass

    whole_app = Queue(queue.url, task_enqueue_on_commit=False)
    async with shop.session() as session:
        await place_order(session)
        whole_app.task.delay("app")
        audit.delay("task")
        queue.task.apply_async(("call",), enqueue_on_commit=False)
        assert queue.jobs() == ["app", "task", "call"]
        await session.rollback()
    whole_app.close()
