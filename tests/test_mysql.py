"""Where MySQL and MariaDB differ. These run on MariaDB, or with `--backend=mysql` on MySQL."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pymysql
import pytest
from sqlalchemy import NullPool, create_engine, event, make_url, select, text, update
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session, chord, group
from potatoq_sa.exceptions import ConfigurationError, EncodeError, OperationalError
from potatoq_sa.model.claims import Claimant, Order, Position
from potatoq_sa.model.job import Ending, NewJob, Route, Stream
from potatoq_sa.model.outcomes import Succeeded
from potatoq_sa.store import claiming, inserting, keyed, settling
from potatoq_sa.store.clock import EPOCH
from potatoq_sa.store.database import Database
from potatoq_sa.store.tables import jobs
from tests.project import ROOT, count, sql, working
from tests.servers import Proxy
from tests.test_docs import blocks
from tests.waiting import wait_until

pytest_plugins = ["tests.bindings"]

STREAM = Stream("shop", "default", "shop.receipt", Route.PLAIN, 0)
START = Position(EPOCH, 0)
ENQUEUE = text(
    "INSERT INTO potatoq_jobs (app, queue, task, route, payload)"
    " VALUES ('shop', 'default', 'shop.receipt', :route, '{}')"
).bindparams(route=int(Route.PLAIN))


@pytest.fixture
def settings(mysql_family_url):
    return {"database": mysql_family_url}


@pytest.fixture
def shop(app, mysql_family_url):
    """An application's connection, at REPEATABLE READ, that fails rather than wait long for a lock."""
    engine = create_engine(mysql_family_url, poolclass=NullPool, isolation_level="REPEATABLE READ")
    with engine.connect() as connection:
        connection.execute(text("SET innodb_lock_wait_timeout = 1"))
        connection.commit()
        yield connection


@pytest.fixture
def set_globally(mysql_family):
    """Changes a server setting for new connections, until the test ends."""
    changed = {}

    def change(**values):
        for name, value in values.items():
            [(before,)] = mysql_family.execute(f"SELECT @@GLOBAL.{name}")
            changed.setdefault(name, before)
            mysql_family.execute(f"SET GLOBAL {name} = {value!r}")

    yield change
    change(**changed)


def fill(app, number, stream=STREAM):
    inserting.send(app.database, [NewJob(f"job {each}", stream, "{}") for each in range(number)])


def take(connection, size, start=START, claim=1):
    return claiming.claim(connection, Claimant(1, claim), [Order(STREAM, size, start)]).deliveries[STREAM]


def effort(connection, work):
    """How many index entries and rows the server read or sorted."""

    def so_far():
        shown = connection.exec_driver_sql("SHOW SESSION STATUS").all()
        walked = ("Handler_read_next", "Handler_read_prev", "Handler_icp_attempts", "Sort_rows")
        return sum(int(value) for name, value in shown if name in walked)

    before = so_far()
    work()
    return so_far() - before


def test_an_open_claim_or_settlement_does_not_block_the_applications_commit(app, shop):
    fill(app, 3)

    def claim_and_settle(connection):
        taken = take(connection, 100).jobs
        shop.execute(ENQUEUE)
        shop.commit()
        app.database.dialect.remove(connection, taken, Ending.SUCCEEDED, {})
        shop.execute(ENQUEUE)
        shop.commit()

    app.database.transaction(claim_and_settle)
    assert (count(app), count(app, "potatoq_history")) == (2, 3)


def test_the_applications_open_transaction_does_not_hold_up_workers(app, shop):
    plain = app.task(name="plain")(lambda number: number)
    single = app.task(name="single", unique=True)(lambda number: number)
    ordered = app.task(name="ordered", ordered_by="key")(lambda key, number: number)
    results = [
        *plain.delay_many([(n,) for n in range(8)]),
        single.delay(8),
        ordered.delay(0, 9),
        ordered.delay(0, 10),
        chord([plain.s(5), plain.s(6)], app.task(name="total")(lambda numbers: sum(numbers)).s()).delay(),
    ]
    unseen = plain.apply_async((0,), using=shop)
    single.apply_async((8,), using=shop)
    ordered.apply_async((0, 0), using=shop)
    with working(app):
        assert [result.get(timeout=30) for result in results] == list(range(12))
        assert not unseen.revoke()
    shop.commit()
    assert count(app) == 3


def test_a_claim_locks_and_reads_only_what_it_takes(app):
    fill(app, 3000)
    fill(app, 1, STREAM._replace(task="shop.zebra"))

    def beside_another(connection):
        first = take(connection, 5)
        second = app.database.transaction(take, 5, START, 2)
        assert [job.id for job in first.jobs + second.jobs] == [f"job {n}" for n in range(10)]
        deep = Position(first.reached.run_at, first.reached.seq + 2500)
        assert effort(connection, lambda: take(connection, 5, deep)) < 100
        assert effort(connection, lambda: claiming.survey(connection, "shop")) < 100
        assert len(claiming.survey(connection, "shop").heads) == 2

    app.database.transaction(beside_another)


def test_a_keyed_claim_reads_no_backlog(app):
    task = app.task(name="task", ordered_by="key", unique=True)(lambda key, number: None)
    task.delay_many([(number % 2, number) for number in range(3000)])

    def one_turn(connection):
        turn = keyed.claim(connection, Claimant(1, 1), task.plan.stream, task.plan.limits, 5, "")
        settling.settle(connection, [(job, Succeeded()) for job in turn.jobs])
        assert len(turn.jobs) == 2

    app.database.transaction(one_turn)  # puts the backlog behind
    # InnoDB keeps the entries of changed rows for a while, but doesn't count them as read.
    assert app.database.transaction(lambda connection: effort(connection, lambda: one_turn(connection))) < 100


def test_our_own_deadlocks_are_retried(app):
    fill(app, 2)
    both_hold_one, tries = threading.Barrier(2), []

    def touch(connection, first, second):
        tries.append(first)
        connection.execute(update(jobs).where(jobs.c.seq == first).values(retries=jobs.c.retries + 1))
        if tries.count(first) == 1:
            both_hold_one.wait(30)
        connection.execute(update(jobs).where(jobs.c.seq == second).values(retries=jobs.c.retries + 1))

    with ThreadPoolExecutor() as pool:
        list(pool.map(app.database.transaction, [touch, touch], [1, 2], [2, 1]))
    assert len(tries) > 2
    assert sql(app, "SELECT retries FROM potatoq_jobs") == [(2,), (2,)]


def test_names_compare_exactly(app):
    names = ["mail", "Mail", "mail ", "maíl", "🥔", "🍅"]
    inserting.send(app.database, [NewJob(name, STREAM._replace(queue=name), "{}") for name in names])
    heads = app.database.autocommit(claiming.survey, "shop").heads
    assert sorted(head.stream.queue for head in heads) == sorted(names)
    for name in names:
        assert sql(app, "SELECT queue FROM potatoq_jobs WHERE id = :id", id=name) == [(name,)]


def test_the_servers_defaults_change_neither_text_nor_times(mysql_family, mysql_family_url, set_globally):
    mysql_family.execute(f"ALTER DATABASE {make_url(mysql_family_url).database} CHARACTER SET latin1")
    set_globally(time_zone="+09:00", sql_mode="ANSI,NO_BACKSLASH_ESCAPES", autocommit=0)
    with closing(Potatoq("shop", database=f"{mysql_family_url}?charset=latin1")) as app:
        app.migrate()
        echo = app.task(name="écho 🥔")(lambda value: value)
        eta = datetime(2077, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=-7)))
        later = echo.apply_async((0,), eta=eta)
        values = ["🥔 \\ ' \" %s \0", "🥔" * 5000]
        with working(app):
            assert [echo.delay(value).get(timeout=30) for value in values] == values
        query = select(jobs.c.run_at, jobs.c.enqueued_at).where(jobs.c.id == later.id)
        run_at, enqueued_at = app.database.autocommit(lambda connection: connection.execute(query).one())
    assert run_at == eta
    assert abs(enqueued_at - datetime.now(UTC)) < timedelta(hours=1)


def test_jobs_and_results_are_split_to_fit_the_packet(set_globally, request):
    set_globally(max_allowed_packet=2**18)
    app = request.getfixturevalue("app")
    repeat = app.task(name="repeat")(lambda text, times=1: text * times)
    texts = [f'{number} 🥔"' * 8000 for number in range(12)]
    with pytest.raises(ConfigurationError, match="max_allowed_packet is 262,144"):
        repeat.delay_many([(text,) for text in [*texts, "x" * 2**18]])
    assert count(app) == 0
    too_large = repeat.delay("x", 2**18)
    too_large_to_commit = app.task(name="big", transactional=True)(lambda session: "x" * 2**18).delay()
    too_large_together = group([repeat.s("x", 2**16) for _ in range(5)]).delay()
    results = repeat.delay_many([(text,) for text in texts])
    with working(app):
        assert [result.get(timeout=30) for result in results] == texts
        for result in (too_large, too_large_to_commit):
            with pytest.raises(EncodeError, match="max_allowed_packet"):
                result.get(timeout=30)
        with pytest.raises(EncodeError, match=r"more than 0\.12 MiB"):
            too_large_together.get(timeout=30)


def test_a_transactional_result_survives_the_applications_charset(app, mysql_family_url):
    bind_session(sessionmaker(create_engine(f"{mysql_family_url}?charset=latin1", poolclass=NullPool)))
    result = app.task(name="potato", transactional=True)(lambda session: "🥔 é").delay()
    with working(app):
        assert result.get(timeout=30) == "🥔 é"


def statements_of(app, work, *args):
    """As the server counts them, on our pool's one connection."""

    def so_far(connection):
        return int(connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Questions'").one()[1])

    before = app.database.autocommit(so_far)
    app.database.autocommit(work, *args)
    return app.database.autocommit(so_far) - before - 1


def test_an_idle_poll_is_two_statements_and_comes_within_100_ms(app):
    assert statements_of(app, claiming.survey, "shop") == 2
    later = [NewJob(f"{n}", STREAM._replace(task=f"task {n}"), "{}", run_at=3600.0) for n in range(30)]
    inserting.send(app.database, later)
    assert len(app.database.autocommit(claiming.survey, "shop").heads) == 30
    assert statements_of(app, claiming.survey, "shop") == 2
    assert app.database.dialect.poll_interval < 0.1


def test_an_idle_worker_sends_few_statements(app):
    app.task(name="task")(lambda: None)
    sent = []
    event.listen(app.database.engine, "before_cursor_execute", lambda *call: sent.append(time.monotonic()))
    with working(app):
        wait_until(lambda: len(sent) > 100)  # the first fifty include starting up
    assert 50 / (sent[100] - sent[50]) < 40


def test_a_survey_finds_streams_that_come_and_go(app):
    every = [
        Stream(owner, queue, task, route, priority)
        for owner in ("shop", "", "other")
        for queue in "abc"
        for task in "abc"
        for route in (Route.PLAIN, Route.KEYED)
        for priority in (-1, 0, 1, 2)
    ]
    for streams in (every[::2], every[1::3], every, every[50:51], []):
        sql(app, "DELETE FROM potatoq_jobs")
        inserting.send(app.database, [NewJob("id", stream, "{}") for stream in streams * 2])
        heads = app.database.autocommit(claiming.survey, "shop").heads
        assert [head.stream for head in heads] == [stream for stream in streams if stream.app != "other"]


def test_a_batch_of_any_size_takes_the_same_statements(app):
    def drain(connection, size):
        taken = take(connection, size).jobs
        assert len(taken) == size
        settling.settle(connection, [(job, Succeeded("1")) for job in taken])

    fill(app, 2001)
    assert statements_of(app, drain, 1) == statements_of(app, drain, 2000) == 9
    assert (count(app), count(app, "potatoq_history")) == (0, 2001)


@pytest.mark.parametrize("after", ["UPDATE", "DELETE"])
def test_a_commit_whose_reply_is_lost_strands_nothing_and_repeats_nothing(app, mysql_family, after):
    ran, dropped = [], []
    with Proxy(mysql_family) as proxy:
        app.conf.database = f"{proxy.url_for(app.conf.database)}?ssl_disabled=true"

        @event.listens_for(app.database.engine, "after_cursor_execute")
        def lose_the_next_commit(connection, cursor, statement, *_):
            if not dropped and statement.startswith(after) and "potatoq_jobs FORCE" in statement:
                dropped.append(proxy.drop_reply_to(b"COMMIT"))

        results = app.task(lambda n: ran.append(n), name="note").delay_many([(n,) for n in range(5)])
        with working(app):
            wait_until(lambda: dropped and dropped[0].is_set())
            wait_until(lambda: len(ran) >= 5)
        wait_until(lambda: all(result.successful() for result in results))
        assert sorted(ran) == list(range(5))
        assert count(app, "potatoq_history") == 5


def test_a_worker_with_few_privileges_outlasts_a_spell_of_read_only(app, mysql_family, set_globally, caplog):
    url = make_url(app.conf.database)
    mysql_family.execute(
        "CREATE USER IF NOT EXISTS clerk@localhost IDENTIFIED BY 'secret'",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {url.database}.* TO clerk@localhost",
    )
    app.conf.database = url.set(username="clerk", password="secret").render_as_string(hide_password=False)
    started, go = threading.Event(), threading.Event()
    task = app.task(lambda session: started.set() or go.wait(30), name="gated", transactional=True)
    [(thread,)] = sql(app, "SELECT CONNECTION_ID()")
    set_globally(read_only=1)
    with pytest.raises(OperationalError, match="read-only"):
        task.delay()
    # After a failover, the name leads a new connection to the new primary.
    assert sql(app, "SELECT CONNECTION_ID()") != [(thread,)]
    set_globally(read_only=0)
    with working(app):
        result = task.delay()
        assert started.wait(30)
        set_globally(read_only=1)
        go.set()
        wait_until(lambda: "Settling failed" in caplog.text)
        set_globally(read_only=0)
        assert result.get(30) is True


def test_a_lock_ends_with_its_transaction_or_when_its_holder_freezes(app, monkeypatch):
    monkeypatch.setattr("potatoq_sa.store.dialects.mysql.connecting._IDLE_SECONDS", 2)
    database, lock = app.database, app.database.dialect.lock

    def is_free(name):
        return database.transaction(lambda connection: lock(connection, name, wait=False))

    def freeze(connection):
        lock(connection, "one")
        assert (is_free("one"), is_free("other")) == (False, True)
        wait_until(lambda: is_free("one"))

    assert is_free("one")
    with pytest.raises(OperationalError):
        database.transaction(freeze)
    idle_limit = database.autocommit(lambda connection: connection.scalar(text("SELECT @@wait_timeout")))
    assert idle_limit > 3600


def test_a_lost_jobs_transaction_is_ended_but_not_its_connections_next(app, mysql_family_url):
    fill(app, 2)
    done, frozen = app.database.transaction(take, 2).jobs
    engine, dialect = create_engine(mysql_family_url, pool_size=1), app.database.dialect
    with engine.begin() as connection:
        dialect.tag(connection, done)
    with engine.connect() as connection:
        dialect.tag(connection, frozen)
        connection.execute(update(jobs).values(retries=7))
        app.database.autocommit(dialect.end_transactions, [done])
        assert connection.scalar(select(jobs.c.retries)) == 7
        app.database.autocommit(dialect.end_transactions, [frozen])
        assert sql(app, "SELECT retries FROM potatoq_jobs FOR UPDATE") == [(0,), (0,)]
        connection.invalidate()


def test_a_pooled_connection_that_the_server_closed_is_replaced(app, mysql_family):
    [(thread,)] = sql(app, "SELECT CONNECTION_ID()")
    mysql_family.execute(f"KILL {thread}")
    wait_until(
        lambda: not mysql_family.execute(f"SELECT 1 FROM information_schema.processlist WHERE id = {thread}")
    )
    fill(app, 1)
    assert count(app) == 1


@pytest.mark.parametrize("driver", ["pymysql", "mysqldb", "aiomysql"])
def test_we_connect_as_the_given_engine_does(app, mysql_family_url, driver):
    if driver == "mysqldb":
        pytest.importorskip("MySQLdb")
    url = make_url(mysql_family_url)
    create = create_async_engine if driver == "aiomysql" else create_engine
    engine = create(
        url.set(drivername=f"mysql+{driver}", username="nobody"),
        connect_args={"init_command": "SET @mark = 7"},
    )
    engine = getattr(engine, "sync_engine", engine)
    event.listen(engine, "do_connect", lambda dialect, record, args, named: named.update(user="root"))
    with closing(Database(engine)) as database:
        assert database.autocommit(lambda connection: connection.scalar(text("SELECT @mark"))) == 7


def test_an_engine_with_its_own_creator_must_count_matched_rows(app, mysql_family_url):
    place = make_url(mysql_family_url).translate_connect_args(username="user")

    def jobs_through(**options):
        engine = create_engine("mysql+pymysql://", creator=lambda: pymysql.connect(**place, **options))
        with closing(Database(engine)) as database:
            return database.transaction(lambda connection: connection.scalars(select(jobs.c.id)).all())

    fill(app, 1)
    assert jobs_through(client_flag=pymysql.constants.CLIENT.FOUND_ROWS) == ["job 0"]
    with pytest.raises(ConfigurationError, match="FOUND_ROWS"):
        jobs_through()


def test_a_url_must_name_a_database():
    with pytest.raises(ConfigurationError, match="names no database"):
        Database("mysql://root@127.0.0.1")


@pytest.mark.parametrize("scheme", ["mysql", "mariadb"])
def test_the_manuals_example_runs(mysql_family_url, monkeypatch, scheme):
    monkeypatch.setenv("DATABASE_URL", mysql_family_url.replace("mysql+pymysql", scheme))
    names = {}
    exec(*blocks(ROOT / "docs/databases.md", "python"), names)
    with closing(names["app"]) as app:
        result = app.task(name="double")(lambda number: 2 * number).delay(2)
        with working(app):
            assert result.get(timeout=30) == 4
