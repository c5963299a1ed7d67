"""Finding a transactional job's connection. It holds a named lock, which anyone may look up."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from sqlalchemy import Connection, Pool, PoolResetState, event, func, select

from potatoq_sa.model.job import Job

_HELD = "potatoq_tag"


def name_of(schema: str | None, job: Job) -> str:
    """Names are shared by the whole server, and short."""
    return f"potatoq {blake2b(f'{schema} {job.seq} {job.claim}'.encode(), digest_size=16).hexdigest()}"


def wear(connection: Connection, name: str) -> None:
    connection.info.setdefault(_HELD, []).append(name)
    connection.execute(select(func.get_lock(name, 0))).close()


def wearers(connection: Connection, names: Sequence[str]) -> set[int]:
    if not names:
        return set()
    query = "SELECT " + ", ".join(["IS_USED_LOCK(%s)"] * len(names))
    return set(connection.exec_driver_sql(query, tuple(names)).one()) - {None}


@event.listens_for(Pool, "reset")
def _take_off(dbapi_connection: Any, record: Any, state: PoolResetState) -> None:
    """The lock outlasts the transaction, and the connection's next user must not be ended for it."""
    if record is not None and state.asyncio_safe and not state.terminate_only:
        for name in record.info.pop(_HELD, ()):
            cursor = dbapi_connection.cursor()
            cursor.execute("DO RELEASE_LOCK(%s)", (name,))
            cursor.close()
