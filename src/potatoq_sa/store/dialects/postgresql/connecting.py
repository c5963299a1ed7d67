"""Our own connections to PostgreSQL. They always use psycopg 3, whatever the application uses."""

import ssl
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import IO, Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event

from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.store.dialects.connecting import drop_read_only_connections, imitate

OWN = "potatoq_own"
"""Set in `Connection.info` of the connections that are made here."""

POOLED = "potatoq_pooled"
"""Set in `Connection.info` behind a pooler, where nothing outlives a transaction."""

SETTINGS = {
    # A frozen process must let go of its locks.
    "idle_in_transaction_session_timeout": "5s",
    "lock_timeout": "10s",
    # A queue swings between empty and huge, so its statistics are usually wrong. Leave the planner no choice.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "jit": "off",
}

_SESSION_SETTINGS = {
    **SETTINGS,
    "default_transaction_isolation": "read committed",
    "plan_cache_mode": "force_generic_plan",
}

# Without these, a server that vanishes leaves a caller waiting for a quarter of an hour.
_PATIENCE = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


def own_engine(url: URL, model: Engine | None) -> Engine:
    # SQLAlchemy would also import the URL's driver, which only the application need have.
    plain = url.set(drivername="postgresql+psycopg")
    if model is None:
        _, parameters = plain.get_dialect()().create_connect_args(plain)
        creator = partial(_connect, (), dict(parameters))
    else:
        creator = partial(_connect_like, imitate(model, _connect), model.driver)
    engine = create_engine(
        plain,
        creator=creator,
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,
        pool_size=4,
        max_overflow=8,
        pool_use_lifo=True,
    )
    event.listen(engine, "connect", _configure, insert=True)
    event.listen(engine, "handle_error", drop_read_only_connections)
    return engine


def _configure(connection: psycopg.Connection[Any], record: Any) -> None:
    record.info[OWN] = True
    connection.autocommit = True
    connection.prepare_threshold = None
    # A pooler makes up the process id that it gives its clients.
    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
        record.info[POOLED] = True
        return
    connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in _SESSION_SETTINGS.items()))
    connection.prepare_threshold = 1


def _connect_like(create: Callable[[], Any], driver: str) -> psycopg.Connection[Any]:
    connection = create()
    if isinstance(connection, psycopg.Connection):
        return connection
    if connection is not None:
        connection.close()
    raise ConfigurationError(
        f"The engine makes its own {driver} connections, and the queue needs psycopg 3 ones. "
        "Give Potatoq a database= URL, or an engine that uses postgresql+psycopg."
    )


def _connect(positional: Any, parameters: dict[str, Any]) -> psycopg.Connection[Any]:
    conninfo = positional[0] if positional else parameters.get("dsn", "")
    given = {**psycopg.conninfo.conninfo_to_dict(conninfo or ""), **_for_libpq(parameters)}
    return psycopg.connect(**{**_PATIENCE, **given, "client_encoding": "utf8"})


def _for_libpq(parameters: dict[str, Any]) -> dict[str, Any]:
    """Translate what asyncpg and pg8000 spell differently, and drop what only tunes a driver."""
    given = {name: value for name, value in parameters.items() if value is not None}
    if "database" in given:
        given["dbname"] = given["database"]
    if callable(given.get("password")):
        given["password"] = given["password"]()
    for name in ("host", "port"):
        if isinstance(given.get(name), list | tuple):
            given[name] = ",".join(map(str, given[name]))
    match given.get("ssl", given.get("ssl_context")):
        case str(mode):
            given["sslmode"] = mode
        case True:
            given |= {"sslmode": "verify-full", "sslrootcert": "system"}
        case ssl.SSLContext(verify_mode=ssl.CERT_NONE):
            given["sslmode"] = "require"
        case ssl.SSLContext() as context:
            given["sslmode"] = "verify-full" if context.check_hostname else "verify-ca"
            given["sslrootcert"] = _authorities(context).name
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return {name: value for name, value in given.items() if name in known}


@cache
def _authorities(context: ssl.SSLContext) -> IO[str]:
    """libpq reads trusted certificates only from a file."""
    file = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
    file.writelines(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    file.flush()
    return file
