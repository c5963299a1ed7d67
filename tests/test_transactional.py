"""A transactional task's writes, jobs and completion are one COMMIT."""

import asyncio
import os
import signal
import threading

import flask
import pytest
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from potatoq_sa import bind_session
from potatoq_sa.exceptions import TransactionError
from tests.apps.ledger import CREATE, ENTER
from tests.project import count, sql, working
from tests.waiting import wait_until

pytest_plugins = ["tests.bindings"]


def entries(app):
    return sorted(n for (n,) in sql(app, "SELECT n FROM entries"))


@pytest.fixture
def engine(app):
    sql(app, CREATE)
    engine = create_engine(app.database.engine.url, pool_size=2, max_overflow=0)
    yield engine
    engine.dispose()


def test_writes_and_jobs_commit_with_the_job_or_not_at_all(app, engine):
    bind_session(sessionmaker(engine))
    followed = []
    follow = app.task(lambda n: followed.append(n), name="follow")

    @app.task(bind=True, transactional=True)
    def enter(self, session: Session, n: int, then: str) -> int:
        follow.delay(n)
        with session.begin_nested():
            session.execute(ENTER, {"n": n})
        if then == "commit":
            session.commit()
        if then == "retry" and not self.request.retries:
            raise self.retry(countdown=0)
        return 1 // 0 if then == "raise" else n

    @app.task(transactional=True)
    async def enter_async(session: AsyncSession, n: int, then: str) -> int:
        await session.execute(ENTER, {"n": n})
        follow.delay(n)
        if then == "commit":
            await session.commit()
        return 1 // 0 if then == "raise" else n

    with working(app):
        for task, base in [(enter, 0), (enter_async, 10)]:
            assert task.delay(base + 1, "retry").get(30) == base + 1
            with pytest.raises(ZeroDivisionError):
                task.delay(base + 2, "raise").get(30)
            with pytest.raises(TransactionError, match="Remove commit"):
                task.delay(base + 3, "commit").get(30)
        wait_until(lambda: len(followed) >= 2 and count(app) == 4)
    assert entries(app) == sorted(followed) == [1, 11]


@pytest.mark.parametrize("kind", ["thread", "flask"])
def test_the_scoped_session_is_the_tasks_own(app, engine, kind):
    scoped = scoped_session(sessionmaker(engine))
    if kind == "flask":
        web = flask.Flask(__name__)
        web.config["SQLALCHEMY_DATABASE_URI"] = engine.url
        web.config["SQLALCHEMY_ENGINE_OPTIONS"] = {"poolclass": NullPool}
        scoped = SQLAlchemy(web).session
    bind_session(scoped)

    @app.task(transactional=True)
    def enter(session, n: int):
        scoped.execute(ENTER, {"n": n})
        if n == 2:
            scoped.commit()

    plain = app.task(lambda: scoped.execute(ENTER, {"n": 3}) and scoped.commit(), name="plain")
    with working(app, concurrency=1):
        enter.delay(1).get(30)
        with pytest.raises(TransactionError, match="Remove commit"):
            enter.delay(2).get(30)
        plain.delay().get(30)
    assert entries(app) == [1, 3]


@pytest.mark.backends("postgres")
def test_the_async_scoped_session_is_the_tasks_own(app, engine):
    factory = async_sessionmaker(create_async_engine(engine.url, poolclass=NullPool))
    scoped = bind_session(async_scoped_session(factory, asyncio.current_task))

    @app.task(transactional=True)
    async def enter(session, n: int):
        await scoped.execute(ENTER, {"n": n})
        assert n % 2

    with working(app):
        for result in enter.delay_many([(n,) for n in range(6)]):
            result.get(30, propagate=False)
    assert entries(app) == [1, 3, 5]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_lost_claim_rolls_the_work_back(app, engine):
    @app.task(transactional=True)
    def enter(session):
        session.execute(ENTER, {"n": 1})
        sql(app, "UPDATE potatoq_jobs SET state = 'dead', claim = NULL, worker = NULL")

    enter.delay()
    with working(app):
        wait_until(lambda: count(app, where="state = 'dead'"))
    assert entries(app) == []


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_conflicts_and_disconnects_spend_no_retry(app, engine, backend):
    # At REPEATABLE READ, MySQL lets the second update overwrite the first.
    isolation, whoami, hang_up = "SERIALIZABLE", "CONNECTION_ID()", "KILL {}"
    if backend == "postgres":
        isolation, whoami = "REPEATABLE READ", "pg_backend_pid()"
        hang_up = "SELECT pg_terminate_backend({}, 30000)"
    bind_session(sessionmaker(engine.execution_options(isolation_level=isolation)))
    sql(app, "INSERT INTO entries VALUES (0)")
    both_have_read, attempts = threading.Barrier(2), []

    @app.task(transactional=True, max_retries=0)
    def bump(session):
        n = session.scalar(text("SELECT n FROM entries"))
        attempts.append(n)
        if len(attempts) <= 2:
            both_have_read.wait(30)
        elif len(attempts) == 3:
            sql(app, hang_up.format(session.scalar(text(f"SELECT {whoami}"))))
        session.execute(text("UPDATE entries SET n = :n"), {"n": n + 1})

    with working(app):
        for result in bump.delay_many([(), ()]):
            result.get(30)
    assert (entries(app), attempts) == ([2], [0, 0, 1, 1])


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_frozen_workers_locks_are_freed_and_the_job_runs_once(project):
    tasks = project.load("ledger", worker_lost_after=2)
    sql(tasks.app, CREATE)
    sql(tasks.app, "INSERT INTO entries VALUES (0)")
    result = tasks.bump.delay()
    frozen = project.start()
    project.wait_for("bumped")
    frozen.signal_all(signal.SIGSTOP)
    project.start()
    os.kill(project.wait_for("bumped", 2)[1]["pid"], signal.SIGKILL)
    project.wait_for("bumped", 3)
    project.open_gate()
    frozen.signal_all(signal.SIGCONT)
    result.get(30)
    frozen.signal(signal.SIGTERM)
    assert frozen.wait() == 0
    assert entries(tasks.app) == [1]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_each_job_gets_a_clean_scoped_session(app, engine):
    session = bind_session(scoped_session(sessionmaker(engine)))

    @app.task
    def careless(n: int):
        session.execute(ENTER, {"n": n})
        if n == 1:
            with pytest.raises(Exception, match="nowhere"):
                session.execute(text("SELECT 1 FROM nowhere"))
        if n == 3:
            session.commit()

    results = careless.delay_many([(1,), (2,), (3,)])
    with working(app, concurrency=1):
        for result in results:
            result.get(30)
    assert entries(app) == [3]
    assert engine.pool.checkedout() == 0


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_tasks_that_use_up_the_applications_pool_do_not_starve_the_worker(app, engine):
    app.conf.database = engine
    go = threading.Event()

    @app.task
    def hog():
        with engine.connect():
            go.wait(30)

    other = app.task(lambda: "done", name="other")
    with working(app):
        hog.delay_many([()] * 4)
        wait_until(lambda: engine.pool.checkedout() == 2)
        assert other.delay().get(30) == "done"
        go.set()
