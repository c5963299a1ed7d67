"""The `jobs` fixture, in the transactions that users' own fixtures make."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any
from unittest.mock import ANY

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, insert, make_url, select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from potatoq_sa import bind_session, group
from potatoq_sa.model.exceptions import ConfigurationError, NotRegistered
from tests.project import ROOT, count
from tests.test_docs import blocks

orders = Table("orders", MetaData(), Column("id", Integer, primary_key=True, autoincrement=False))
DRIVERS = {
    "postgresql": ("psycopg", "asyncpg"),
    "sqlite": ("pysqlite", "aiosqlite"),
    "mysql": ("pymysql", "aiomysql"),
    "mariadb": ("pymysql", "aiomysql"),
}


class Declined(Exception):
    pass


@pytest.fixture
def potatoq_app(app):
    app.database.transaction(orders.create)
    return app


def engine_for(app, *, asynchronous=False):
    url = make_url(app.conf.database)
    kind = url.get_backend_name()
    url = url.set(drivername=f"{kind}+{DRIVERS[kind][asynchronous]}")
    return (create_async_engine if asynchronous else create_engine)(url)


def assert_nothing_was_left(app):
    assert [count(app, table) for table in ("orders", "potatoq_jobs", "potatoq_history")] == [0, 0, 0]


@pytest.fixture
def outer(potatoq_app):
    engine = engine_for(potatoq_app)
    with engine.connect() as connection:
        connection.begin()
        yield connection
    engine.dispose()
    assert_nothing_was_left(potatoq_app)


@pytest.fixture
def Session(outer):
    return bind_session(sessionmaker(outer, join_transaction_mode="create_savepoint"))


@pytest.fixture
def shop(app):
    @app.task(name="receipt")
    def receipt(order_id: int, total: Decimal = Decimal(1)):
        return order_id

    return SimpleNamespace(receipt=receipt)


def test_only_jobs_that_no_rollback_dropped_are_shown_and_run(jobs, Session, shop):
    with suppress(Declined), Session.begin():
        shop.receipt.delay(1)
        jobs.assert_enqueued(shop.receipt, order_id=1)
        raise Declined
    jobs.assert_none()
    with Session() as session:
        session.execute(insert(orders).values(id=2))
        shop.receipt.delay(2, Decimal("9.50"))
        with suppress(Declined), session.begin_nested():
            shop.receipt.delay(3)
            raise Declined
        session.commit()
        session.execute(select(orders))
        jobs.assert_enqueued(shop.receipt, order_id=2, total=Decimal("9.50"))
    shop.receipt.delay(order_id=4)

    jobs.assert_enqueued("receipt", order_id=ANY, total=Decimal(1))
    jobs.assert_none(shop.receipt, order_id=3)
    assert [job.result for job in jobs.drain()] == [2, 4]
    jobs.assert_none()


def test_a_committed_job_is_shown_while_its_session_reads_on(jobs, Session, shop):
    with Session() as session:
        session.execute(insert(orders).values(id=1))
        shop.receipt.delay(1)
        session.commit()
        session.execute(select(orders))
        jobs.assert_enqueued(shop.receipt, order_id=1)
    assert len(jobs.drain()) == 1


@pytest.mark.parametrize("commits", [False, True])
def test_the_tests_transaction_may_be_a_sessions_own(jobs, app, shop, commits):
    engine = engine_for(app)
    Session = bind_session(sessionmaker(engine))

    @app.task(transactional=True)
    def confirm(session):
        shop.receipt.delay(session.scalar(select(orders.c.id)))

    with Session() as session:
        session.execute(insert(orders).values(id=5))
        confirm.delay()
        jobs.assert_enqueued(confirm)
        assert [job.result for job in jobs.drain()] == [None, 5]
        shop.receipt.delay(6)
        jobs.assert_enqueued(shop.receipt, order_id=6)
        session.commit() if commits else session.rollback()
    engine.dispose()

    assert [job.result for job in jobs.drain()] == ([6] if commits else [])
    assert count(app, "orders") == commits


def test_drain_leaves_the_tests_session_as_it_was(jobs, app, Session):
    @app.task(transactional=True)
    def read(session):
        return session.scalar(select(orders.c.id))

    with Session() as session:
        session.execute(insert(orders).values(id=1))
        read.delay()
        assert [job.result for job in jobs.drain()] == [1]
        assert session.scalar(select(orders.c.id)) == 1
        jobs.assert_none()


def test_a_failed_assertion_says_what_is_enqueued(jobs, shop):
    with pytest.raises(AssertionError, match=r"receipt\(order_id=1\) is not enqueued. No job is."):
        jobs.assert_enqueued(shop.receipt, order_id=1)
    shop.receipt.delay(2)
    with pytest.raises(AssertionError, match=r"These are:\n  receipt\(order_id=2, total=Decimal"):
        jobs.assert_enqueued(shop.receipt, order_id=1)
    with pytest.raises(AssertionError, match="order_id=2"):
        jobs.assert_none()
    with pytest.raises(ConfigurationError, match="Did you mean 'order_id'"):
        jobs.assert_none(shop.receipt, orderid=2)
    with pytest.raises(NotRegistered, match="Did you mean 'receipt'"):
        jobs.assert_none("reciept")
    assert [job.result for job in jobs.drain()] == [2]


@pytest.mark.parametrize("scoped", [False, True])
def test_tasks_share_the_tests_transaction_though_their_factory_has_an_engine(jobs, app, outer, shop, scoped):
    factory = sessionmaker(outer.engine)
    Session = bind_session(scoped_session(factory) if scoped else factory)

    @app.task(transactional=True)
    def copy(session, order_id: int):
        session.execute(insert(orders).values(id=session.scalar(select(orders.c.id)) + order_id))
        shop.receipt.delay(order_id)
        if order_id == 20:
            raise Declined("no")

    session = Session(bind=outer, join_transaction_mode="create_savepoint")
    session.execute(insert(orders).values(id=1))
    copy.delay(10)
    copy.delay(20)
    session.commit()

    ran = jobs.drain(propagate=False)
    assert [(job.arguments["order_id"], type(job.error)) for job in ran] == [
        (10, type(None)),
        (20, Declined),
        (10, type(None)),
    ]
    assert sorted(session.scalars(select(orders.c.id))) == [1, 11]
    assert factory.kw["bind"] is outer.engine
    session.close()


def test_ahead_passes_time_for_delays_retries_and_expiry(jobs, app, Session, shop):
    @app.task(bind=True, autoretry_for=(Declined,), max_retries=2, default_retry_delay=600)
    async def charge(self):
        raise Declined(self.request.retries)

    charge.delay()
    shop.receipt.apply_async([1], countdown=900, expires=1000)
    shop.receipt.apply_async([2], countdown=900, expires=800)
    assert [job.error.args for job in jobs.drain()] == [(0,)]
    assert jobs.drain(ahead=400) == []
    assert [job.result or job.error.args for job in jobs.drain(ahead=timedelta(seconds=700))] == [(1,), 1]
    with pytest.raises(Declined, match="2"):
        jobs.drain(ahead=3600)
    jobs.assert_none()


def test_drain_keeps_priorities_uniqueness_and_rate_limits(jobs, app, Session, shop):
    @app.task(name="sync", unique=True, rate_limit="1/m")
    def sync(account: int):
        return account

    for account in (1, 1, 2):
        app.send_task("sync", [account])
    shop.receipt.apply_async([3], priority=5)
    app.send_task("elsewhere", kwargs={"id": 7})
    assert [job.result for job in jobs.drain()] == [3, 1]
    assert [job.result for job in jobs.drain(ahead=61)] == [2]
    assert jobs.enqueued() == [jobs.assert_enqueued("elsewhere", id=7)]


def test_a_job_that_enqueues_itself_for_ever_fails_the_test(jobs, app, Session):
    @app.task(name="again")
    def again():
        again.delay()

    again.delay()
    with pytest.raises(AssertionError, match=r"after 5 attempts, and the last was again\(\)"):
        jobs.drain(limit=5)


@pytest.mark.parametrize("joined", ["factory", "session"])
def test_the_twins_work_in_an_async_transaction(jobs, app, shop, joined):
    engine = engine_for(app, asynchronous=True)
    Session = bind_session(async_sessionmaker(engine))

    @app.task(transactional=True)
    async def confirm(session, order_id: int):
        await shop.receipt.adelay(await session.scalar(select(orders.c.id)))

    async def scenario():
        async with engine.connect() as outer:
            await outer.begin()
            options = {"bind": outer, "join_transaction_mode": "create_savepoint"}
            if joined == "factory":
                Session.configure(**options)
            async with Session(**options) as session:
                await session.execute(insert(orders).values(id=5))
                confirm.delay(5)
                await session.commit()
                await session.execute(insert(orders).values(id=6))
                confirm.delay(6)
                await session.rollback()
                with pytest.raises(ConfigurationError, match=r"Await jobs\.aassert_enqueued"):
                    jobs.assert_none()
                await jobs.aassert_enqueued(confirm, order_id=5)
                assert len(await jobs.aenqueued()) == 1
                assert [job.result for job in await jobs.adrain()] == [None, 5]
                await jobs.aassert_none()
        await engine.dispose()

    asyncio.run(scenario())
    assert_nothing_was_left(app)


def test_the_twins_work_in_a_sync_transaction(jobs, Session, shop):
    with Session.begin():
        shop.receipt.delay(1)
    assert [job.result for job in asyncio.run(jobs.adrain())] == [1]


def test_the_plugin_finds_the_app_and_keeps_its_jobs_from_running_eagerly(tmp_path):
    (tmp_path / "test_shop.py").write_text(
        """
from potatoq_sa import Potatoq

app = Potatoq("shop", database="sqlite:///shop.db", task_always_eager=True)
app.migrate()
double = app.task(lambda n: 2 * n, name="double")

def test_with(jobs):
    double.delay(2)
    jobs.assert_enqueued(double, n=2)
    assert jobs.drain()[0].result == 4

def test_without():
    assert double.delay(3).get(timeout=0) == 6
"""
    )
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr


def test_the_manuals_examples_pass_and_leave_no_jobs(app, tmp_path):
    for source in blocks(ROOT / "docs/testing.md", "python"):
        (tmp_path / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    urls = {
        name: engine_for(app, asynchronous=name.startswith("ASYNC")).url.render_as_string(hide_password=False)
        for name in ("DATABASE_URL", "ASYNC_DATABASE_URL")
    }

    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=os.environ | urls, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 passed" in done.stdout
    assert (count(app), count(app, "potatoq_history")) == (0, 0)


def test_drain_runs_a_workflow_to_its_end(jobs, app, Session, shop):
    total = app.task(lambda numbers: sum(numbers), name="total")

    with Session.begin():
        (group(shop.receipt.s(1), shop.receipt.s(2)) | total.s() | shop.receipt.s()).delay()

    jobs.assert_enqueued(total)
    assert [job.result for job in jobs.drain()] == [1, 2, 3, 3]


def test_flask_sqlalchemy_with_its_engine_swapped_for_the_tests_connection(jobs, app, outer):
    web = Flask(__name__)
    web.config["SQLALCHEMY_DATABASE_URI"] = outer.engine.url
    db = SQLAlchemy(web, session_options={"join_transaction_mode": "create_savepoint"})
    bind_session(db.session)
    with web.app_context():
        db.engines[None] = outer

    @app.task
    def confirm():
        db.session.execute(insert(orders).values(id=9))
        db.session.commit()
        return db.session.scalars(select(orders.c.id).order_by("id")).all()

    @web.post("/<int:order_id>")
    def order(order_id):
        db.session.execute(insert(orders).values(id=order_id))
        confirm.delay()
        db.session.commit() if order_id else db.session.rollback()
        return ""

    for order_id in (0, 1):
        assert web.test_client().post(f"/{order_id}").status_code == 200
    assert [job.result for job in jobs.drain()] == [[1, 9]]


def test_fastapi_with_its_dependency_overridden(jobs, app, outer, shop):
    Session = bind_session(sessionmaker(outer.engine))
    api = FastAPI()

    @api.post("/{order_id}")
    def order(order_id: int, session: Annotated[Any, Depends(lambda: session)]):
        session.execute(insert(orders).values(id=order_id))
        shop.receipt.delay(order_id)
        session.commit() if order_id else session.rollback()

    with Session(bind=outer, join_transaction_mode="create_savepoint") as session, TestClient(api) as client:
        for order_id in (0, 1):
            client.post(f"/{order_id}").raise_for_status()
        assert [job.result for job in jobs.drain()] == [1]


@pytest.mark.backends("sqlite")
def test_a_job_that_a_broker_would_carry_is_shown(potatoq_app, redis_url, shop, request):
    potatoq_app.conf.broker = redis_url
    jobs = request.getfixturevalue("jobs")

    shop.receipt.delay(1)

    assert [job.result for job in jobs.drain()] == [1]
