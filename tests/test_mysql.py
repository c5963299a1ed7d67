"""Where MySQL and MariaDB differ. These run on MariaDB, or with `--backend=mysql` on MySQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pymysql
import pytest
from sqlalchemy import NullPool, create_engine, event, make_url, select, text, update
from sqlalchemy.ext.asyncio import create_async_engine

from potatoq_sa import Potatoq
from potatoq_sa.exceptions import ConfigurationError, EncodeError, OperationalError
from potatoq_sa.model.claims import Claimant, Order, Position
from potatoq_sa.model.job import Ending, NewJob, Route, Stream
from potatoq_sa.store import claiming, inserting
from potatoq_sa.store.clock import EPOCH
from potatoq_sa.store.database import Database
from potatoq_sa.store.tables import jobs
from tests.project import count, sql, working
from tests.waiting import wait_until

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
            [(changed[name],)] = mysql_family.execute(f"SELECT @@GLOBAL.{name}")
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
    ]
    plain.apply_async((0,), using=shop)
    single.apply_async((8,), using=shop)
    ordered.apply_async((0, 0), using=shop)
    with working(app):
        assert [result.get(timeout=30) for result in results] == list(range(11))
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
    results = repeat.delay_many([(text,) for text in texts])
    with working(app):
        assert [result.get(timeout=30) for result in results] == texts
        with pytest.raises(EncodeError, match="max_allowed_packet"):
            too_large.get(timeout=30)


def test_an_idle_poll_is_three_statements_and_comes_within_100_ms(app):
    def statements_of_a_poll():
        def so_far(connection):
            return int(connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Questions'").one()[1])

        before = app.database.autocommit(so_far)
        app.database.autocommit(claiming.survey, "shop")
        return app.database.autocommit(so_far) - before - 1

    assert statements_of_a_poll() == 3
    assert app.database.dialect.poll_interval < 0.1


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
