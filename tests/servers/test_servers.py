"""The faults that other tests inject really happen."""

import psycopg
import pytest

from tests.conftest import skip_if_missing
from tests.servers import Postgres, Proxy, find_program


def scalar(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_a_killed_postgres_comes_back_with_its_data():
    with skip_if_missing(), Postgres(fsync="off") as postgres:
        postgres.execute("CREATE TABLE kept AS SELECT 7 AS n")
        postgres.kill()
        assert not postgres.answers()
        postgres.start()
        assert "not properly shut down" in postgres.log
        postgres.restart()
        assert scalar(postgres.url, "SELECT n FROM kept") == 7


def test_a_dropped_reply_hides_a_commit_that_happened(postgres, postgres_url):
    with Proxy(postgres) as proxy:
        dropped = proxy.drop_reply_to(b"COMMIT")
        with pytest.raises(psycopg.OperationalError), psycopg.connect(proxy.url_for(postgres_url)) as client:
            client.execute("CREATE TABLE kept AS SELECT 7 AS n")
        assert dropped.is_set()
        assert scalar(proxy.url_for(postgres_url), "SELECT n FROM kept") == 7


def test_the_proxy_cuts_blackholes_and_refuses(postgres):
    with Proxy(postgres) as proxy:
        url = proxy.url_for(postgres.url)
        with psycopg.connect(url) as client:
            proxy.cut()
            with pytest.raises(psycopg.OperationalError):
                client.execute("SELECT 1")
        proxy.blackhole()
        with pytest.raises(psycopg.errors.ConnectionTimeout):
            psycopg.connect(url, connect_timeout=2)
        proxy.stop()
        with pytest.raises(psycopg.OperationalError, match="refused"):
            psycopg.connect(url)
        proxy.start()
        assert scalar(url, "SELECT 1") == 1


def test_pgbouncer_shares_a_backend_between_clients(pgbouncer, postgres_url):
    url = pgbouncer.url_for(postgres_url)
    assert scalar(url, "SELECT pg_backend_pid()") == scalar(url, "SELECT pg_backend_pid()")


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no-such-server is not installed"), skip_if_missing():
        find_program("no-such-server")
