"""How held jobs are stored: atomically where that is possible, and right after COMMIT elsewhere."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
import warnings

import pytest
from sqlalchemy import create_engine, event, insert, make_url, select, text
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session
from potatoq_sa.model.exceptions import EnqueueAfterCommitError, OperationalError, SchemaError
from tests.bindings import (
    Model,
    Order,
    Queue,
    every_driver,
    on,
    on_postgres,
    on_sqlite,
    place_order,
    real,
    server_of,
    strict,
    with_driver,
)
from tests.waiting import wait_until

pytest_plugins = ["tests.bindings"]
pytestmark = strict

TRANSACTION_IDS = "SELECT xmin::text FROM orders UNION SELECT xmin::text FROM potatoq_jobs"


@on_postgres
async def test_the_job_and_the_order_have_one_transaction_id(open_shop, queue):
    shop = open_shop(execution_options={"schema_translate_map": {None: "public", "tenant": "nowhere"}})
    async with shop.begin() as session:
        await place_order(session)
        await session.execute(text("SET LOCAL search_path = pg_catalog"))
        queue.task.delay("a")
    assert (queue.jobs(), len(queue.column(TRANSACTION_IDS))) == (["a"], 1)


@on("psycopg2")
async def test_the_same_database_behind_a_pooler_still_gets_the_outbox(open_shop, queue, pgbouncer):
    async with open_shop(make_url(queue.url).set(port=pgbouncer.port)).begin() as session:
        await place_order(session)
        queue.task.delay("a")
    assert (queue.jobs(), len(queue.column(TRANSACTION_IDS))) == (["a"], 1)


@on("psycopg", "psycopg2")
async def test_a_two_phase_commit_carries_its_jobs(shop, queue):
    async with shop.begin(twophase=True) as session:
        await place_order(session)
        queue.task.delay("a")
    assert (queue.jobs(), len(queue.column(TRANSACTION_IDS))) == (["a"], 1)


KILLED_AFTER_COMMIT = """
import os, signal, sys
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker
from potatoq_sa import Potatoq, bind_session

engine = create_engine(sys.argv[1])
Session = bind_session(sessionmaker(engine))
app = Potatoq("shop")
receipt = app.task(name="shop.receipt")(lambda label: None)
commit = engine.dialect.do_commit
engine.dialect.do_commit = lambda connection: (commit(connection), os.kill(os.getpid(), signal.SIGKILL))
with Session.begin() as session:
    session.execute(text("INSERT INTO orders (item) VALUES ('potato')"))
    receipt.delay("survivor")
"""


@on("psycopg", "pysqlite", "pymysql")
def test_killing_the_process_right_after_commit_loses_nothing(queue, driver):
    url = with_driver(queue.url, driver).render_as_string(hide_password=False)
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_COMMIT, url])
    assert (killed.returncode, queue.jobs(), queue.orders()) == (-signal.SIGKILL, ["survivor"], [1])


@every_driver
async def test_jobs_add_one_statement_to_a_commit(shop, queue):
    statements = []
    event.listen(shop.sync_engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    for _ in range(2):  # the first round also learns about the database
        async with shop.begin() as session:
            await place_order(session)
            statements.clear()
            for number in range(50):
                queue.task.delay(number)
    assert (len(statements), len(queue.jobs())) == (1, 100)


@every_driver
async def test_ten_thousand_jobs_and_a_megabyte_fit_in_one_commit(shop, queue):
    expected = [*range(10_000), "x" * 2**20]
    async with shop.begin() as session:
        await place_order(session)
        for label in expected:
            queue.task.delay(label)
    assert queue.jobs() == expected


@every_driver
async def test_when_the_jobs_cannot_be_written_the_data_is_not_either(open_shop, request, driver):
    url = request.getfixturevalue(f"{server_of(driver)}_url")
    if "sqlite" in driver:
        url += ".bare"
    unmigrated, shop = Queue(url), open_shop(url)
    Model.metadata.create_all(unmigrated.observer)
    async with shop.session() as session:
        await place_order(session)
        unmigrated.task.delay("a")
        with pytest.raises(SchemaError, match="migrate"):
            await session.commit()
    async with shop.begin() as session:  # on the same pooled connection
        await place_order(session, id=7)
    assert unmigrated.orders() == [7]
    unmigrated.close()
    await shop.close()


@every_driver
async def test_a_session_on_another_database_sends_after_commit(shop, other_queue, caplog):
    async with shop.session() as session:
        for ending in ("rollback", "commit", "commit"):
            before = other_queue.jobs()
            await place_order(session)
            other_queue.task.delay(ending)
            assert other_queue.jobs() == before
            await getattr(session, ending)()
    assert other_queue.jobs() == ["commit", "commit"]
    assert caplog.text.count("is not the queue's database") == 1


@on("psycopg")
def test_with_two_binds_jobs_wait_for_the_database_that_was_written(queue, other_queue):
    Session = bind_session(sessionmaker(queue.observer, binds={Order: other_queue.observer}))
    event.listen(other_queue.observer, "commit", lambda connection: 1 / 0)
    warnings.filterwarnings("ignore", "transaction already deassociated")  # from the half-done commit
    for _ in range(8):  # the order of the two commits is arbitrary
        with pytest.raises(ZeroDivisionError), Session.begin() as session:
            session.execute(select(1))
            session.add(Order())
            queue.task.delay("dropped")
    assert queue.jobs() == []


@pytest.fixture
def refusing_queue(postgres_url):
    """A migrated queue whose database refuses connections until `reopen()`."""
    queue = Queue(postgres_url)
    queue.app.migrate()
    queue.app.close()
    queue = Queue(postgres_url)
    url = with_driver(postgres_url, "psycopg")
    admin = create_engine(url.set(database="postgres"), isolation_level="AUTOCOMMIT")

    def allow(allowed):
        with admin.connect() as connection:
            connection.execute(text(f'ALTER DATABASE "{url.database}" ALLOW_CONNECTIONS {allowed}'))

    allow(False)
    queue.reopen = lambda: allow(True)
    yield queue
    queue.close()
    admin.dispose()


@on_sqlite
async def test_a_failure_after_commit_is_logged_for_each_task_and_not_raised(
    shop, queue, refusing_queue, caplog
):
    later_listeners = []
    async with shop.begin() as session:
        for moment in ("after_commit", "after_transaction_end"):
            event.listen(
                session.sync_session, moment, lambda *_, moment=moment: later_listeners.append(moment)
            )
        await place_order(session)
        ids = [refusing_queue.task.apply_async((n,), queue="mail").id for n in range(2)]
    assert (queue.orders(), later_listeners[-2:]) == ([1], ["after_commit", "after_transaction_end"])
    records = [record for record in caplog.records if record.levelname == "ERROR"]
    for record, task_id in zip(records, ids, strict=True):
        assert record.name == "potatoq_sa"
        assert record.getMessage() == f"Task 'shop.receipt' (id '{task_id}', queue 'mail') was not sent."
        error = record.exc_info[1]
        assert isinstance(error, EnqueueAfterCommitError) and isinstance(error, OperationalError)
        assert error.task_ids == ids


@on("aiosqlite")
async def test_sending_after_commit_retries_and_leaves_the_loop_free(shop, refusing_queue, monkeypatch):
    monkeypatch.setattr("potatoq_sa.enqueue.sending.RETRY_SECONDS", 60)
    loop = asyncio.get_running_loop()
    pause = threading.Event().wait
    # Only a running loop can reopen the database, and only once an attempt has failed.
    monkeypatch.setattr(
        "potatoq_sa.enqueue.sending.time.sleep",
        lambda seconds: (loop.call_soon_threadsafe(refusing_queue.reopen), pause(seconds)),
    )
    async with shop.begin() as session:
        await place_order(session)
        refusing_queue.task.delay("retried")
    assert refusing_queue.jobs() == ["retried"]


@on_sqlite
async def test_an_eager_delay_on_commit_still_waits_for_the_commit(shop, queue):
    app = Potatoq("eager", task_always_eager=True)
    seen = []
    count_orders = app.task(name="count")(lambda: seen.append(queue.orders()))
    async with shop.session() as session:
        for ending in ("rollback", "commit"):
            await place_order(session)
            count_orders.delay_on_commit()
            await getattr(session, ending)()
    assert (seen, queue.jobs()) == ([[1]], [])


@on_sqlite
@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
async def test_a_send_now_job_is_written_when_our_sqlite_lock_is_released(shop, queue, ending):
    async with shop.session() as session:
        await place_order(session)
        queue.task.apply_async(("never held",), enqueue_on_commit=False)
        await getattr(session, ending)()
        assert queue.jobs() == ["never held"]
    async with shop.connect() as connection:
        await connection.execute(insert(Order))
        queue.task.delay("unseen transaction")
        async with shop.begin() as second:
            queue.task.apply_async(("second session",), using=real(second))
        await getattr(connection, ending)()
        assert queue.jobs() == ["never held", "unseen transaction", "second session"]


@on("pysqlite")
async def test_a_reader_that_began_immediate_sends_when_it_ends(shop, queue):
    event.listen(shop.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    async with shop.session() as session:
        await session.execute(select(Order))
        queue.task.delay("read")
    assert queue.jobs() == ["read"]


@on("pysqlite")
async def test_a_send_now_job_outlives_a_collected_sqlite_transaction(shop, queue):
    session = shop.session()
    await place_order(session)
    queue.task.apply_async(("survivor",), enqueue_on_commit=False)
    del session
    gc.collect()
    assert wait_until(queue.jobs) == ["survivor"]


@on("aiosqlite")
async def test_tasks_on_one_loop_never_wait_for_each_others_sqlite_lock(open_shop, queue):
    shop = open_shop(connect_args={"timeout": 60})

    async def customer(number):
        for step in range(5):
            queue.task.delay(f"browse {number} {step}")
            async with shop.begin() as session:
                await place_order(session)
                queue.task.delay(f"buy {number} {step}")
            await queue.task.adelay(f"leave {number} {step}")

    await asyncio.gather(*map(customer, range(4)))
    assert len(set(queue.jobs())) == len(queue.jobs()) == 60
