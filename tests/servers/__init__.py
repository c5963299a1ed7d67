"""Throwaway servers on free loopback ports, run from the installed programs.

with Postgres(fsync="off") as postgres, postgres.database() as url:
    ...
"""

from tests.servers.mariadb import MariaDB, MySQL
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import Postgres
from tests.servers.proxy import Proxy
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.redis import Redis
from tests.servers.server import MissingProgram, Server, find_program, free_port

__all__ = [
    "MariaDB",
    "MissingProgram",
    "MySQL",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "RabbitMQ",
    "Redis",
    "Server",
    "find_program",
    "free_port",
]
