"""Claims stay cheap and exact whatever the table holds. Cost is counted in pages and statements, not time."""

import asyncio
import json
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine, event, select

from potatoq_sa import Limit
from potatoq_sa.model.claims import Claimant, Order, Position
from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.model.job import Keys, NewJob, Route, Stream
from potatoq_sa.model.outcomes import Succeeded
from potatoq_sa.store import claiming, inserting, keyed, settling
from potatoq_sa.store.clock import EPOCH
from potatoq_sa.store.tables import jobs
from tests.effort import rows_read, statements
from tests.project import count, sql, working
from tests.waiting import wait_until

START = Position(EPOCH, 0)
postgres_only = pytest.mark.backends("postgres")


def drain(app, task, size, start=START):
    def run(connection):
        receipt = claiming.claim(connection, Claimant(1, 1), [Order(task.plan.stream, size, start)])
        jobs, reached = receipt.deliveries.get(task.plan.stream, ([], start))
        settling.settle(connection, [(job, Succeeded()) for job in jobs])
        return len(jobs), reached

    return run


def pages_read(app, work):
    """By the prepared plans of our pool's one connection."""
    pages = (
        "SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relname LIKE 'potatoq_jobs%%'"
    )

    def measure(connection):
        before = connection.exec_driver_sql(pages).scalar()
        work(connection)
        return connection.exec_driver_sql(pages).scalar() - before

    return app.database.transaction(measure)


@pytest.fixture
def task(app):
    return app.task(lambda key=0: None, name="task")


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
@pytest.mark.parametrize("payload", ["{}", '{\n\t"args": ["\\n"]\r\n}', ""])
@pytest.mark.parametrize("size", [1, 60])
def test_every_column_is_stored_as_it_was_given(app, payload, size):
    stream, keys = Stream("", "", "task", Route.INTAKE, -3), Keys("a", "b", None, "d")
    moment = datetime(2100, 1, 2, 3, 4, 5, 6, UTC)
    bare = [NewJob(f"bare {n}", stream, payload) for n in range(size)]
    full = [
        NewJob("é", stream, payload, '{"x": 1}', moment, 0.0, keys, "flow", "before"),
        NewJob("NULL", stream._replace(queue="q"), "{}", None, 1e-7, moment, pending=0),
    ]
    for batch in (bare, [*full, *bare], full[:1]):
        sql(app, "DELETE FROM potatoq_jobs")
        inserting.send(app.database, batch)
        query = select(jobs).order_by(jobs.c.seq)
        rows = app.database.autocommit(lambda connection, query=query: connection.execute(query).all())
        for job, row in zip(batch, rows, strict=True):
            for name in ("id", "payload", "meta", "state", "workflow", "after_id", "pending"):
                assert getattr(row, name) == getattr(job, name)
            assert Stream(row.app, row.queue, row.task, row.route, row.priority) == job.stream
            assert Keys(row.lane, row.concurrency_key, row.order_key, row.unique_key) == (job.keys or Keys())
            for stored, given in [(row.run_at, job.run_at or 0.0), (row.expires_at, job.expires_at)]:
                if isinstance(given, float):
                    assert abs(stored - row.enqueued_at) < timedelta(seconds=1)
                else:
                    assert stored == given


@pytest.mark.backends("postgres")
def test_overlapping_async_calls_share_inserts_and_a_cancelled_one_is_still_sent(app, task):
    async def send():
        with app.database.engine.connect() as blocker:
            blocker.exec_driver_sql("BEGIN; LOCK potatoq_jobs")
            calls = [asyncio.create_task(task.adelay(n)) for n in range(100)]
            await asyncio.sleep(0)
            calls.pop().cancel()
            assert not any(call.done() for call in calls)
        await asyncio.gather(*calls)

    task.delay()
    with statements(app) as sent:
        asyncio.run(send())
    assert count(app) == 101
    assert sum("INSERT" in statement for statement, _ in sent) <= 2


@postgres_only
def test_a_job_that_the_database_refuses_fails_no_other_async_call(app, task):
    async def send():
        return await asyncio.gather(*(task.adelay(n) for n in [*range(1, 50), 0]), return_exceptions=True)

    sql(
        app, "ALTER TABLE potatoq_jobs ADD CHECK (1 / CAST(CAST(payload AS json) #>> '{args,0}' AS int) >= 0)"
    )
    *sent, refused = asyncio.run(send())
    assert isinstance(refused, OperationalError)
    assert sorted(sql(app, "SELECT id FROM potatoq_jobs")) == sorted((result.id,) for result in sent)


@pytest.mark.backends("postgres", "sqlite")
def test_an_async_call_that_ends_in_a_base_exception_holds_up_no_later_one(app, task):
    class Abort(BaseException):
        pass

    def abort(*_):
        raise Abort

    async def send():
        async with asyncio.timeout(10):
            with pytest.raises(Abort):
                await task.adelay()
            await task.adelay()

    event.listen(app.database.engine, "checkout", abort, once=True)
    asyncio.run(send())
    assert count(app) == 1


@pytest.mark.backends("postgres", "sqlite")
def test_an_async_call_connects_in_its_callers_context(app, task):
    """Flask-SQLAlchemy finds its engine there, and a `do_connect` listener may find its password."""
    request, seen = ContextVar("request", default=None), []

    async def send():
        request.set("mine")
        await task.adelay()

    event.listen(app.database.engine, "checkout", lambda *_: seen.append(request.get()))
    asyncio.run(send())
    assert seen == ["mine"]


@pytest.mark.backends("sqlite")
def test_statistics_from_an_empty_queue_are_dropped_and_the_applications_are_kept(app, task):
    task.delay()
    with closing(sqlite3.connect(app.database.url.database, autocommit=True)) as theirs:
        theirs.executescript("CREATE TABLE orders AS SELECT 1 AS n; ANALYZE; BEGIN IMMEDIATE")
        assert app.AsyncResult("none").state == "UNKNOWN"  # and it didn't wait for their lock
        theirs.execute("COMMIT")
        task.delay_many([()] * 5000)
        assert theirs.execute("SELECT DISTINCT tbl FROM sqlite_stat1").fetchall() == [("orders",)]
    assert rows_read(app, drain(app, task, 1)) < 200


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
def test_a_keyed_claim_takes_each_keys_oldest_jobs_in_few_statements(app):
    task = app.task(lambda key, n: None, name="limited", concurrency=Limit(2, per="key"))
    task.delay_many([(key, 0) for key in range(300)], countdown=3600)
    task.delay_many([(key, n) for n in range(1, 4) for key in range(200)])
    task.delay_many([(7, 9)] * 1000)
    with statements(app) as sent:
        plan = task.plan
        turn = app.database.transaction(keyed.claim, Claimant(1, 1), plan.stream, plan.limits, 350, "")
    taken = [tuple(json.loads(job.payload)["args"]) for job in turn.jobs]
    assert Counter(n for _, n in taken) == {1: 200, 2: 150}
    assert len(sent) < 25


@postgres_only
def test_plans_from_an_empty_table_survive_a_flood(app, task):
    limited = app.task(
        lambda key: None, name="limited", concurrency=Limit(1, per="key"), ordered_by="key", unique=True
    )

    def everything(connection):
        claiming.survey(connection, app.name)
        drain(app, task, 10)(connection)
        turn = keyed.claim(connection, Claimant(1, 2), limited.plan.stream, limited.plan.limits, 10, "")
        settling.settle(connection, [(job, Succeeded()) for job in turn.jobs])
        assert len(turn.jobs) == 10

    sql(app, "ALTER TABLE potatoq_jobs SET (autovacuum_enabled = false)")
    sql(app, "ANALYZE potatoq_jobs")
    for _ in range(7):
        task.delay_many([()] * 10)
        limited.delay_many([(key,) for key in range(10)])
        small = pages_read(app, everything)
    task.delay_many([()] * 100_000)
    task.delay_many([()] * 20_000, countdown=7 * 86400, priority=9)
    limited.delay_many([(key,) for key in range(20_000)])
    assert pages_read(app, everything) < 3 * small + 300


@postgres_only
def test_a_cursor_skips_what_an_old_transaction_keeps_alive(app, task):
    engine = create_engine(app.database.engine.url, isolation_level="REPEATABLE READ")
    with engine.connect() as old:
        old.exec_driver_sql("SELECT txid_current()")
        task.delay_many([()] * 30_100)
        fresh = pages_read(app, drain(app, task, 10))
        _, reached = app.database.transaction(drain(app, task, 30_000))
        assert pages_read(app, drain(app, task, 10, reached)) < 2 * fresh
        assert pages_read(app, drain(app, task, 10)) > 3 * fresh
    engine.dispose()


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_job_that_commits_long_after_higher_ones_still_runs(app, task):
    engine = create_engine(app.database.engine.url)
    with working(app), engine.connect() as slow:
        slow.exec_driver_sql(
            "INSERT INTO potatoq_jobs (id, app, queue, task, route, payload, run_at)"
            " VALUES ('late', 'shop', 'default', 'task', 1, '{}', '2020-01-01')"
        )
        task.delay_many([()] * 100)[-1].get(30)
        slow.commit()
        app.AsyncResult("late").get(30)
    engine.dispose()


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
def test_rival_claims_get_no_more_than_they_ask_and_never_the_same_job(app, task):
    task.delay_many([()] * 700)

    def claim_all(worker):
        batches = []
        while receipt := app.database.autocommit(
            claiming.claim, Claimant(worker, worker), [Order(task.plan.stream, 7, START)]
        ).deliveries:
            batches.append([job.seq for job in receipt[task.plan.stream].jobs])
        return batches

    with ThreadPoolExecutor(4) as pool:
        batches = [batch for each in pool.map(claim_all, range(1, 5)) for batch in each]
    assert max(map(len, batches)) == 7
    assert len({seq for batch in batches for seq in batch}) == sum(map(len, batches)) == 700


@postgres_only
def test_a_job_put_off_for_ever_disturbs_no_other(app, task):
    task.apply_async(queue="parked")
    sql(app, "UPDATE potatoq_jobs SET run_at = 'infinity'")
    result = task.delay()
    with working(app):
        result.get(30)


@postgres_only
def test_a_batch_is_one_statement_to_claim_and_one_to_settle(app, task):
    task.delay_many([()] * 500)
    with statements(app) as sent:
        assert app.database.autocommit(drain(app, task, 500))[0] == 500
    assert len(sent) == 2


@pytest.mark.backends("postgres", "sqlite", "mariadb", "mysql")
def test_history_is_pruned_and_dead_jobs_are_kept(app, task):
    dead = app.task(lambda: 1 / 0, name="fails").delay()
    task.delay_many([()] * 12_000)
    with working(app):
        wait_until(lambda: count(app) == 1 and dead.failed(), timeout=60)
    assert count(app, "potatoq_history") == 12_000
    app.conf.result_expires = 0.01
    with working(app):
        wait_until(lambda: not count(app, "potatoq_history"))
    assert dead.state == "FAILURE"
