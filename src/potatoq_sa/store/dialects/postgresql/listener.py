"""The LISTEN connection."""

import msgspec
import psycopg
from psycopg import sql
from sqlalchemy import Engine

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.model.job import Stream
from potatoq_sa.store.dialects.postgresql.connecting import POOLED

_decode_stream = msgspec.json.Decoder(Stream).decode


class Notifications:
    def __init__(self, connection: psycopg.Connection[object]) -> None:
        self._connection = connection

    def fileno(self) -> int:
        return self._connection.fileno()

    def read(self) -> list[Stream | None]:
        wire = self._connection.pgconn
        try:
            wire.consume_input()
        except psycopg.Error as error:
            raise OperationalError(f"The LISTEN connection closed: {error}") from error
        return [_stream_in(notice.extra) for notice in iter(wire.notifies, None)]

    def close(self) -> None:
        self._connection.close()


def listen(engine: Engine, channel: str) -> Notifications | None:
    """None behind a pooler, where LISTEN would stick to a server connection that others use."""
    pooled = engine.raw_connection()
    if pooled.info.get(POOLED):
        pooled.close()
        return None
    connection = pooled.driver_connection
    assert isinstance(connection, psycopg.Connection)
    pooled.detach()
    try:
        connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))
    except psycopg.Error as error:
        connection.close()
        raise OperationalError(f"LISTEN failed: {error}") from error
    return Notifications(connection)


def _stream_in(payload: bytes) -> Stream | None:
    try:
        return _decode_stream(payload)
    except msgspec.DecodeError:
        return None
