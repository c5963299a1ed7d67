"""Oracle's MySQL, for `--backend=mysql`.

PYTEST_DONT_REWRITE: several modules name this plugin.
"""

import pytest

from tests.conftest import skip_if_missing
from tests.servers import MySQL


@pytest.fixture(scope="session")
def mysql():
    server = MySQL(innodb_flush_log_at_trx_commit=2, sync_binlog=0, performance_schema="OFF")
    with skip_if_missing(), server:
        yield server


@pytest.fixture
def mysql_url(mysql):
    with mysql.database() as url:
        yield url


@pytest.fixture(scope="session")
def mysql_family(request):
    """MariaDB, unless MySQL is asked for."""
    return request.getfixturevalue(
        "mysql" if "mysql" in (request.config.getoption("backend") or ()) else "mariadb"
    )


@pytest.fixture
def mysql_family_url(mysql_family):
    with mysql_family.database() as url:
        yield url
