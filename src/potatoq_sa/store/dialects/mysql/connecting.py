"""Our own connections to MySQL. They always use PyMySQL, whatever the application uses."""

import inspect
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store.dialects.connecting import drop_read_only_connections, imitate
from potatoq_sa.store.dialects.mysql.hints import HintingCompiler

try:
    import pymysql
    from pymysql.constants.CLIENT import FOUND_ROWS
except ImportError:
    raise ConfigurationError("A queue in MySQL needs PyMySQL: pip install 'potatoq-sa[mysql]'.") from None

_BEGUN = "potatoq_begun"
_IDLE_SECONDS = 5  # in a transaction: a frozen process must let go of its locks
_CONNECT_SECONDS = 5

# Each server skips the other's comment. Both would otherwise answer a long IN list by scanning the table.
_SETTINGS = f"""
SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', autocommit = 1,
    completion_type = 0, sql_safe_updates = 0, sql_select_limit = 18446744073709551615,
    innodb_lock_wait_timeout = 10, lock_wait_timeout = 10, group_concat_max_len = {2**26},
    net_read_timeout = {_IDLE_SECONDS}, net_write_timeout = {_IDLE_SECONDS}
    /*!80017 , range_optimizer_max_mem_size = 0 */ /*M! , in_predicate_conversion_threshold = 0 */
"""

# Unless a literal has its column's collation, MariaDB sorts rows that an index already has in order.
_COLLATION = "SET NAMES utf8mb4 /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"

# Without these, a server that vanishes leaves a caller waiting for hours.
_PATIENCE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 15_000}

_RENAMED = {"db": "database", "passwd": "password", "username": "user"}
_NOT_ABOUT_REACHING = {"conv", "cursorclass", "use_unicode", "collation", "compress", "defer_connect"}
_ACCEPTED = set(inspect.signature(pymysql.connections.Connection).parameters) - _NOT_ABOUT_REACHING


def own_engine(url: URL, model: Engine | None) -> Engine:
    plain = url.set(drivername="mysql+pymysql")
    if model is None:
        _, parameters = plain.get_dialect()().create_connect_args(plain)
        creator = partial(_connect, (), dict(parameters))
    else:
        creator = partial(_connect_like, imitate(model, _connect), model.driver)
    engine = create_engine(
        plain, creator=creator, isolation_level="AUTOCOMMIT", pool_size=4, max_overflow=8, pool_use_lifo=True
    )
    engine.dialect.statement_compiler = HintingCompiler
    vars(engine.dialect).update(do_commit=partial(_end, "COMMIT"), do_rollback=partial(_end, "ROLLBACK"))
    event.listen(engine, "connect", _configure, insert=True)
    # After SQLAlchemy's own listener, whose SET NAMES would undo it.
    event.listen(engine, "connect", lambda connection, record: connection.query(_COLLATION))
    event.listen(engine, "handle_error", drop_read_only_connections)
    return engine


def begin(connection: Connection) -> None:
    # MySQL has no timeout for idle transactions alone.
    setattr(connection.connection.dbapi_connection, _BEGUN, True)
    connection.exec_driver_sql(f"SET SESSION wait_timeout = {_IDLE_SECONDS}")
    connection.exec_driver_sql("BEGIN")


def _end(statement: str, pooled: Any) -> None:
    """PyMySQL would send it even with no transaction open, which is a round trip for every poll."""
    if getattr(pooled, _BEGUN, False):
        pooled.query(statement)
        pooled.query("SET SESSION wait_timeout = DEFAULT")
        delattr(pooled.dbapi_connection, _BEGUN)


def _configure(connection: Any, record: object) -> None:
    connection.set_character_set("utf8mb4")
    connection.query(_SETTINGS)
    # At REPEATABLE READ a claim would lock the gap at the end of its stream, where every enqueue goes.
    connection.query("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    if connection._sock.family in (socket.AF_INET, socket.AF_INET6):
        for name, value in _PATIENCE.items():
            if hasattr(socket, name):
                connection._sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _connect_like(create: Callable[[], Any], driver: str) -> Any:
    connection = create()
    if isinstance(connection, pymysql.connections.Connection) and connection.client_flag & FOUND_ROWS:
        return connection
    if connection is not None:
        connection.close()
    raise ConfigurationError(
        f"The engine makes its own {driver} connections, and the queue needs PyMySQL ones with "
        "client_flag=CLIENT.FOUND_ROWS. Make them so, or give Potatoq a database= URL."
    )


def _connect(positional: Any, parameters: dict[str, Any]) -> Any:
    given = _for_pymysql(parameters)
    # `connect_timeout` doesn't cover the handshake.
    patience = given.setdefault("connect_timeout", _CONNECT_SECONDS)
    ours = {"charset": "utf8mb4", "client_flag": FOUND_ROWS, "autocommit": True, "read_timeout": patience}
    connection: Any = pymysql.connect(**given | ours)
    connection._read_timeout = given.get("read_timeout")
    return connection


def _for_pymysql(parameters: dict[str, Any]) -> dict[str, Any]:
    """Translate what other drivers spell differently, and drop what only tunes a driver."""
    given = {_RENAMED.get(name, name): value for name, value in parameters.items() if value is not None}
    mode = given.get("ssl_mode", "").upper()
    if mode == "DISABLED":
        given["ssl_disabled"] = True
    elif mode in ("REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"):
        checks = {"verify_mode": mode != "REQUIRED", "check_hostname": mode == "VERIFY_IDENTITY"}
        given["ssl"] = given.get("ssl", {}) | checks
    return {name: value for name, value in given.items() if name in _ACCEPTED}
