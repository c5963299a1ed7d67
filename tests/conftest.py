"""Servers, each started when a test first asks for it, and empty databases on them."""

import os
import secrets
from contextlib import contextmanager

import pytest

from potatoq_sa.enqueue import recent, sources
from tests.servers import MariaDB, MissingProgram, MySQL, PgBouncer, Postgres, RabbitMQ, Redis

pytest_plugins = ["tests.project"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """RabbitMQ is slow to start, so unless it is the backend, its tests share one process and one server."""
    for item in () if config.getoption("backend") else items:
        if "rabbitmq" in item.name:
            item.add_marker(pytest.mark.xdist_group("rabbitmq"))


@pytest.fixture(autouse=True)
def _unbind():
    """`bind_session` is process-wide, so one test's sessions must not serve the next one's jobs."""
    yield
    sources.unbind_all()
    recent.references.set(())


@contextmanager
def skip_if_missing():
    """Turn `MissingProgram` into a skip, or into a failure in CI, where nothing may go untested."""
    try:
        yield
    except MissingProgram as missing:
        if os.environ.get("CI") == "true":
            raise pytest.fail.Exception(f"{missing}, and CI=true allows no skips.", pytrace=False) from None
        pytest.skip(str(missing))


def _serve(server):
    with skip_if_missing(), server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    yield from _serve(Postgres(fsync="off", full_page_writes="off"))


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from _serve(PgBouncer(postgres))


@pytest.fixture(scope="session")
def redis_server():
    yield from _serve(Redis())


@pytest.fixture(scope="session")
def rabbitmq_server():
    yield from _serve(RabbitMQ())


@pytest.fixture(scope="session")
def mariadb():
    yield from _serve(MariaDB(**MariaDB.WITHOUT_SYNCING))


@pytest.fixture(scope="session")
def mysql():
    yield from _serve(MySQL(**MySQL.WITHOUT_SYNCING))


@pytest.fixture(scope="session")
def mysql_family(request):
    """MariaDB, unless `--backend=mysql` asks for Oracle's server."""
    asked = request.config.getoption("backend") or ()
    return request.getfixturevalue("mysql" if "mysql" in asked else "mariadb")


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


def _mysql_database(request, server):
    # Making the tables takes longer than most tests, and these fixtures would begin by making them.
    migrates = {"app", "project"}.intersection(request.fixturenames)
    with server.recycled_database() if migrates else server.database() as url:
        yield url


@pytest.fixture
def mariadb_url(request, mariadb):
    yield from _mysql_database(request, mariadb)


@pytest.fixture
def mysql_url(request, mysql):
    yield from _mysql_database(request, mysql)


@pytest.fixture
def mysql_family_url(request, mysql_family):
    yield from _mysql_database(request, mysql_family)


@pytest.fixture
def redis_url(redis_server):
    return f"{redis_server.url}?prefix={secrets.token_hex(4)}"


@pytest.fixture
def rabbitmq_url(rabbitmq_server):
    return f"{rabbitmq_server.url}?prefix={secrets.token_hex(4)}"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture(params=["postgres", "sqlite"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")
