"""Workers against a server that restarts, goes silent, loses replies or sits behind PgBouncer."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

from potatoq_sa import Limit, Potatoq
from potatoq_sa.exceptions import OperationalError
from tests.apps.ledger import CREATE, ENTER
from tests.conftest import skip_if_missing
from tests.project import count, sql, working
from tests.servers import MariaDB, MySQL, Postgres, Proxy
from tests.waiting import wait_until

pytestmark = pytest.mark.backends("postgres", "mariadb", "mysql")
postgres_only = pytest.mark.backends("postgres")  # test_mysql.py has their counterparts


@pytest.fixture
def proxy(request, backend):
    with Proxy(request.getfixturevalue(backend)) as proxy:
        yield proxy


@pytest.fixture
def own_server(backend):
    kind = {"postgres": Postgres, "mariadb": MariaDB, "mysql": MySQL}[backend]
    with (
        skip_if_missing(),
        Postgres(fsync="off") if kind is Postgres else kind(**kind.WITHOUT_SYNCING) as server,
    ):
        yield server


@postgres_only
@pytest.mark.parametrize("statement", [b"WITH claimed", b"WITH gone"])
def test_a_lost_reply_strands_nothing_and_repeats_nothing(app, proxy, statement):
    app.conf.database = proxy.url_for(app.conf.database)
    ran = []
    results = app.task(lambda n: ran.append(n), name="note").delay_many([(n,) for n in range(5)])
    dropped = proxy.drop_reply_to(statement)
    with working(app):
        assert dropped.wait(30)
        for result in results:
            result.get(30)
    assert sorted(ran) == list(range(5))
    assert count(app, "potatoq_history") == 5


def test_after_a_restart_living_workers_keep_their_jobs_and_settle_them(project, own_server):
    tasks = project.load("ledger", database=own_server.create_database(), worker_lost_after=3)
    results = tasks.gated.delay_many([("a",), ("b",)])
    workers = [project.start("-c", "1") for _ in range(2)]
    project.wait_for("start", 2)
    own_server.kill()
    with pytest.raises(OperationalError, match="failed"):
        tasks.gated.delay("refused")
    workers[1].signal(signal.SIGSTOP)
    time.sleep(1)  # more than two heartbeats, which is how a worker knows an outage
    own_server.start()
    # Every heartbeat is stale, and one worker reports well before the other.
    sql(tasks.app, "UPDATE potatoq_workers SET lost_at = now() - interval '1' hour")
    wait_until(lambda: count(tasks.app, "potatoq_workers", "lost_at > now()"))
    workers[1].signal(signal.SIGCONT)
    wait_until(lambda: count(tasks.app, "potatoq_workers", "lost_at > now()") == 2)
    own_server.stop()
    project.open_gate()
    project.wait_for("end", 2)
    own_server.start()
    for result in [*results, tasks.gated.delay("after")]:
        result.get(30)
    assert sorted(note["name"] for note in project.notes("start")) == ["a", "after", "b"]


@postgres_only
def test_a_worker_outlasts_a_spell_of_read_only(app, own_server):
    app.conf.database = own_server.url
    app.migrate()
    admin = Potatoq("admin", database=own_server.url)
    started, go = threading.Event(), threading.Event()
    task = app.task(lambda: started.set() or go.wait(30), name="gated")

    def set_read_only(on):
        for statement in (
            f"ALTER SYSTEM SET default_transaction_read_only = {on}",
            "SELECT pg_reload_conf()",
        ):
            admin.database.autocommit(lambda connection, text: connection.exec_driver_sql(text), statement)
        wait_until(lambda: sql(admin, "SHOW transaction_read_only") == [(on,)])

    with working(app):
        result = task.delay()
        assert started.wait(30)
        set_read_only("on")
        go.set()
        with pytest.raises(TimeoutError):
            result.get(0.5)
        set_read_only("off")
        assert result.get(30) is True
    admin.close()


@postgres_only
def test_a_connection_that_turned_read_only_is_replaced(app):
    """After a failover, the old primary's connections stay open, and the name points to the new one."""
    task = app.task(lambda: None, name="task")
    for write in (task.delay, lambda: task.apply_async(countdown=1)):
        sql(app, "SET SESSION default_transaction_read_only = on")
        with pytest.raises(OperationalError, match="read-only"):
            write()
        write()
    assert count(app) == 2


def test_jobs_start_by_polling_when_notices_are_lost(app):
    task = app.task(lambda: "ran", name="task")
    with working(app):
        task.delay().get(30)
        sql(app, "INSERT INTO potatoq_jobs (id, task, payload) VALUES ('silent', 'task', '{}')")
        assert app.AsyncResult("silent").get(30) == "ran"


def test_a_silent_network_ends_in_reconnection(app, proxy):
    app.conf.update(database=proxy.url_for(app.conf.database), worker_lost_after=2)
    task = app.task(lambda: "ran", name="task")
    with working(app):
        task.delay().get(30)
        proxy.blackhole()
        wait_until(lambda: app.database._waiting)
        app.database.hang_up(after=0)
        proxy.restore()
        assert task.delay().get(30) == "ran"


@postgres_only
def test_everything_works_through_pgbouncer(app, pgbouncer):
    app.conf.database = pgbouncer.url_for(app.conf.database)
    app.migrate()
    sql(app, CREATE)
    plain = app.task(lambda n: n, name="plain")
    keyed = app.task(lambda n: n, name="keyed", concurrency=Limit(2), ordered_by="n", rate_limit="500/s")

    @app.task(transactional=True)
    def enter(session, n):
        session.execute(ENTER, {"n": n})
        return n

    with working(app), working(app):
        for task in (plain, keyed, enter):
            results = [task.delay(n) for n in range(20)] + task.delay_many([(n,) for n in range(20, 80)])
            assert [result.get(60) for result in results] == list(range(80))
    assert count(app, "entries") == 80


def test_a_worker_whose_clock_is_wrong_follows_the_databases(project):
    libraries = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    if not libraries:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("libfaketime is not installed")
    tasks = project.load("ledger", worker_lost_after=2)
    running = tasks.gated.delay("running")
    later = tasks.plain.apply_async((1,), countdown=300)
    fresh = tasks.plain.apply_async((2,), countdown=1, expires=300, queue="other")
    for shift, flags in [("-600", ["-Q", "default"]), ("+600", [])]:
        faked = {"LD_PRELOAD": str(libraries[0]), "FAKETIME": shift, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        project.start(*flags, env=faked | {"FAKETIME_FORCE_MONOTONIC_FIX": "0"})
        project.wait_for("start")
    fresh.get(30)
    wait_until(lambda: count(tasks.app, "potatoq_workers", "seen_at > started_at + interval '3' second") == 2)
    project.open_gate()
    running.get(30)
    assert (len(project.notes("start")), later.state) == (1, "PENDING")
