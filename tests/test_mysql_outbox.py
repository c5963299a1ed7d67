"""Jobs written on the application's own MySQL connection, whatever state that is in."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, insert, make_url, select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError

from potatoq_sa.exceptions import ConfigurationError
from potatoq_sa.store.tables import jobs
from tests.bindings import Order, on, on_mysql, place_order, strict

pytest_plugins = ["tests.bindings"]
pytestmark = strict


def inserts_on(shop):
    """Fills with the statements that write jobs on the shop's connections."""
    seen = []

    @event.listens_for(shop.sync_engine, "after_cursor_execute")
    def note(connection, cursor, statement, *_):
        if statement.startswith("INSERT") and "potatoq_jobs" in statement:
            seen.append(statement)

    return seen


@pytest.fixture
def small_packets(mysql_family):
    [(before,)] = mysql_family.execute("SELECT @@GLOBAL.max_allowed_packet")
    mysql_family.execute(f"SET GLOBAL max_allowed_packet = {2**18}")
    yield
    mysql_family.execute(f"SET GLOBAL max_allowed_packet = {before}")


@on_mysql
async def test_the_connections_charset_zone_mode_and_database_do_not_matter(open_shop, queue):
    shop = open_shop(connect_args={"charset": "latin1"})
    inserts, label = inserts_on(shop), "🥔 é \\ ' %s"
    eta = datetime(2077, 1, 2, 3, 4, 5, 678901, UTC)
    async with shop.begin() as session:
        await place_order(session)
        await session.execute(text("SET time_zone = '-11:00', sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"))
        await session.execute(text("USE information_schema"))
        queue.task.apply_async((label,), queue="почта", eta=eta)
        queue.task.delay("now")
    assert (queue.jobs(), len(inserts)) == ([label, "now"], 1)
    with queue.observer.connect() as connection:
        later, now = connection.execute(select(jobs.c.queue, jobs.c.run_at).order_by(jobs.c.seq))
    assert later == ("почта", eta)
    assert abs(now.run_at - datetime.now(UTC)) < timedelta(hours=1)


@on_mysql
async def test_the_outbox_is_split_by_bytes_within_one_commit(small_packets, shop, queue):
    inserts, labels = inserts_on(shop), [f"{number}{'🥔' * 20_000}" for number in range(6)]
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay_many([(label,) for label in labels])
    assert (queue.jobs(), len(inserts)) == (labels, 3)


@on_mysql
async def test_a_job_too_large_for_the_packet_stops_the_commit(small_packets, shop, queue):
    with pytest.raises(ConfigurationError, match="max_allowed_packet"):
        async with shop.begin() as session:
            await place_order(session)
            queue.task.delay("x" * 2**18)
    assert (queue.jobs(), queue.orders()) == ([], [])


@on("mysqldb")
async def test_the_same_database_by_another_name_gets_the_outbox(open_shop, queue, mysql_family):
    shop = open_shop(make_url(queue.url).update_query_dict({"unix_socket": f"{mysql_family.folder}/socket"}))
    inserts = inserts_on(shop)
    async with shop.begin() as session:
        await place_order(session)
        queue.task.delay("a")
    assert (queue.jobs(), len(inserts)) == (["a"], 1)


@on_mysql
async def test_a_swallowed_deadlock_drops_the_jobs_that_it_undid_and_other_errors_do_not(shop, queue):
    def touch(number):
        return update(Order).where(Order.id == number).values(item="leek")

    with queue.observer.connect() as rival, ThreadPoolExecutor() as pool:
        rival.execute(insert(Order), [{"id": 1}, {"id": 2}])
        rival.commit()
        # InnoDB rolls back the transaction that has done less.
        rival.execute(insert(Order), [{"id": number} for number in range(100, 150)])
        rival.execute(touch(2))
        async with shop.begin() as session:
            await place_order(session, id=3)
            await session.execute(touch(1))
            queue.task.delay("undone")
            waiting = pool.submit(rival.execute, touch(1))
            with pytest.raises(DBAPIError, match="Deadlock"):
                await session.execute(touch(2))
            waiting.result()
            await place_order(session, id=4)
            queue.task.delay("written since")
            with suppress(IntegrityError):
                await session.execute(insert(Order).values(id=4))
            await session.execute(text("SET innodb_lock_wait_timeout = 1"))
            with pytest.raises(DBAPIError, match="Lock wait timeout"):
                await session.execute(touch(2))
    assert (queue.jobs(), queue.orders()) == (["written since"], [1, 2, 4])


@on_mysql
async def test_a_read_only_transaction_sends_after_commit(shop, queue):
    async with shop.begin() as session:
        await session.execute(text("SET SESSION TRANSACTION READ ONLY"))
        queue.task.delay("statement")
    async with shop.begin() as session:
        await session.execute(select(Order))
        queue.task.delay("unannounced")
        assert queue.jobs() == ["statement"]
    assert queue.jobs() == ["statement", "unannounced"]


@on_mysql
async def test_writes_under_the_drivers_own_autocommit_hold_nothing(open_shop, queue):
    async with open_shop(connect_args={"autocommit": True}).begin() as session:
        await place_order(session)
        queue.task.delay("now")
        assert queue.jobs() == ["now"]


@on("pymysql")
async def test_a_two_phase_commit_carries_its_jobs(shop, queue):
    inserts = inserts_on(shop)
    async with shop.begin(twophase=True) as session:
        await place_order(session)
        queue.task.delay("a")
    assert (queue.jobs(), queue.orders(), len(inserts)) == (["a"], [1], 1)
