"""A shop with orders and a queue, on every driver.

PYTEST_DONT_REWRITE: test modules import this before pytest loads it as a plugin.
"""

from contextlib import asynccontextmanager, contextmanager

import msgspec
import pytest
from sqlalchemy import ForeignKeyConstraint, String, create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from potatoq_sa import Potatoq, bind_session

POSTGRES_DRIVERS = ["psycopg", "psycopg2", "psycopg_async", "asyncpg"]
SQLITE_DRIVERS = ["pysqlite", "aiosqlite"]
MYSQL_DRIVERS = ["pymysql", "mysqldb", "aiomysql"]
ASYNC_DRIVERS = ["psycopg_async", "asyncpg", "aiosqlite", "aiomysql"]
OBSERVERS = {"postgresql": "psycopg", "sqlite": "pysqlite", "mysql": "pymysql"}


def on(*drivers):
    return pytest.mark.parametrize("driver", drivers)


class Model(DeclarativeBase):
    pass


class Order(Model):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str] = mapped_column(String(100), default="potato")
    follows: Mapped[int | None]
    __table_args__ = (
        ForeignKeyConstraint(["follows"], ["orders.id"], deferrable=True, initially="DEFERRED").ddl_if(
            dialect=("postgresql", "sqlite")
        ),
    )


class Queue:
    """An app with one task, and a view of what is committed."""

    def __init__(self, url, **settings):
        self.url = url
        self.app = Potatoq("shop", database=url, **settings)
        self.observer = create_engine(with_driver(url, OBSERVERS[make_url(url).get_backend_name()]))

        @self.app.task(name="shop.receipt")
        def receipt(label):
            pass

        self.task = receipt

    def column(self, sql):
        with self.observer.connect() as connection:
            return connection.scalars(text(sql)).all()

    def jobs(self):
        return labels(self.column("SELECT payload FROM potatoq_jobs ORDER BY seq"))

    def orders(self):
        return self.column("SELECT id FROM orders ORDER BY id")

    def close(self):
        self.app.close()
        self.observer.dispose()


def labels(payloads):
    calls = map(msgspec.json.decode, payloads)
    return [[*call.get("args", []), *call.get("kwargs", {}).values()].pop() for call in calls]


def with_driver(url, driver):
    url = make_url(url)
    return url.set(drivername=f"{url.get_backend_name()}+{driver}")


@contextmanager
def migrated_queue(url):
    queue = Queue(url)
    queue.app.migrate()
    Model.metadata.create_all(queue.observer)
    try:
        yield queue
    finally:
        queue.close()


class Awaited:
    """Gives a sync session or connection the face of an async one, so that one test serves both."""

    def __init__(self, subject):
        self.subject = self.sync_session = subject

    def add(self, instance):
        self.subject.add(instance)

    async def run_sync(self, function):
        return function(self.subject)

    async def connection(self, **options):
        return Awaited(self.subject.connection(**options))

    @asynccontextmanager
    async def begin(self):
        with self.subject.begin():
            yield

    @asynccontextmanager
    async def begin_nested(self):
        with self.subject.begin_nested():
            yield

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        self.subject.close()

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            return getattr(self.subject, name)(*args, **kwargs)

        return call


def real(subject):
    return subject.subject if isinstance(subject, Awaited) else subject


class Shop:
    """The application's side: an engine and a bound session factory."""

    def __init__(self, url, driver, **engine_options):
        self.is_async = driver in ASYNC_DRIVERS
        create = create_async_engine if self.is_async else create_engine
        self.engine = create(with_driver(url, driver), **engine_options)
        self.sync_engine = self.engine.sync_engine if self.is_async else self.engine
        self.maker = async_sessionmaker if self.is_async else sessionmaker
        self.factory = bind_session(self.maker(self.engine))
        if driver in SQLITE_DRIVERS:
            event.listen(self.sync_engine, "connect", _enforce_foreign_keys)

    def session(self, *, bound=True, **options):
        session = self.factory(**options) if bound else self.maker(self.engine)(**options)
        return session if self.is_async else Awaited(session)

    def connect(self):
        return self.engine.connect() if self.is_async else Awaited(self.engine.connect())

    @asynccontextmanager
    async def begin(self, **options):
        async with self.session(**options) as session, session.begin():
            yield session

    async def close(self):
        await (self.engine if self.is_async else Awaited(self.engine)).dispose()


def _enforce_foreign_keys(connection, record):
    connection.cursor().execute("PRAGMA foreign_keys = ON")


async def place_order(session, **columns):
    order = Order(**columns)
    session.add(order)
    await session.flush()
    return order


class Declined(Exception):
    pass


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def migrated_postgres_url(postgres):
    with postgres.database() as url, migrated_queue(url):
        yield url


@pytest.fixture(scope="session")
def migrated_mysql_url(mysql_family):
    with mysql_family.database() as url, migrated_queue(url):
        yield url


def server_of(driver):
    """The name that begins the fixtures of this driver's database."""
    return "sqlite" if driver in SQLITE_DRIVERS else "mysql_family" if driver in MYSQL_DRIVERS else "postgres"


@pytest.fixture
def queue(request, driver):
    if driver in SQLITE_DRIVERS:
        with migrated_queue(request.getfixturevalue("sqlite_url")) as queue:
            yield queue
        return
    if driver == "mysqldb":
        pytest.importorskip("MySQLdb")
    if driver in MYSQL_DRIVERS:
        url, emptying = "migrated_mysql_url", "TRUNCATE orders"
    else:
        url, emptying = "migrated_postgres_url", "DELETE FROM orders; ALTER SEQUENCE orders_id_seq RESTART"
    queue = Queue(request.getfixturevalue(url))
    with queue.observer.begin() as connection:
        connection.execute(text("DELETE FROM potatoq_jobs"))
        connection.execute(text(emptying))
    yield queue
    queue.close()


@pytest.fixture
async def open_shop(queue, driver):
    shops = []

    def open_shop(url=queue.url, driver=driver, **engine_options):
        shops.append(Shop(url, driver, **engine_options))
        return shops[-1]

    yield open_shop
    for shop in shops:
        await shop.close()


@pytest.fixture
def shop(open_shop):
    return open_shop()


@pytest.fixture
def other_queue(tmp_path):
    """A queue on a database that is not the shop's."""
    with migrated_queue(f"sqlite:///{tmp_path}/other.db") as queue:
        yield queue


every_driver = on(*POSTGRES_DRIVERS, *SQLITE_DRIVERS, *MYSQL_DRIVERS)
on_servers = on(*POSTGRES_DRIVERS, *MYSQL_DRIVERS)
on_mysql = on(*MYSQL_DRIVERS)
on_postgres = on(*POSTGRES_DRIVERS)
on_sqlite = on(*SQLITE_DRIVERS)
strict = [pytest.mark.anyio, pytest.mark.filterwarnings("error::RuntimeWarning")]
