"""MySQL and MariaDB."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

import msgspec
from sqlalchemy import URL, ColumnElement, Connection, Engine, and_, false, func, select
from sqlalchemy.dialects.mysql import insert
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.claims import Head, Order, Position
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import Ending, Job, NewJob, Stream
from potatoq_sa.store.dialects.connecting import has_hung_up
from potatoq_sa.store.dialects.mysql import claiming, connecting, inserting, lists, surveying, tags
from potatoq_sa.store.dialects.mysql.hints import IN_LIST, UNCOVERED
from potatoq_sa.store.dialects.portable import COPIED_TO_HISTORY, Dialect
from potatoq_sa.store.mysql_errors import Code, code_of
from potatoq_sa.store.rows import Row
from potatoq_sa.store.tables import jobs, locks

_LOCK_SLOTS = 2**20  # bounds the table; two names that share a slot merely take turns
_MOST_LISTED = 20_000
_KEPT = ", ".join(name for name in COPIED_TO_HISTORY if name != "result")
_IDENTITY = (
    "SELECT HEX(CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir /*!80000 , @@server_uuid */))"
)


class MySQL(Dialect):
    name = "mysql"
    aliases = ("mariadb",)
    drivers = ("pymysql", "aiomysql")
    poll_interval = 0.075

    def __init__(self, schema: str | None) -> None:
        """A schema is a database here. Naming ours keeps an application's `USE` from moving the tables."""
        super().__init__(schema)
        prefix = "`{}`.".format(schema.replace("`", "``").replace("%", "%%")) if schema else ""
        self._jobs, self._history = f"{prefix}potatoq_jobs", f"{prefix}potatoq_history"
        self._streams: list[Stream] = []  # those that the last survey found
        pairs = func.json_arrayagg(func.json_array(jobs.c.seq, jobs.c.claim))
        self._claims_as_json = self._claims.with_only_columns(pairs)

    def create_engine(self, url: URL, model: Engine | None) -> Engine:
        if model is None and self.schema is None:
            raise ConfigurationError(
                "The URL names no database. Write it as mysql://user:password@host/name."
            )
        return connecting.own_engine(url, model)

    def prepare(self, connection: Connection) -> None:
        while has_hung_up(self.socket_of(connection)):
            connection.invalidate()

    def socket_of(self, connection: Connection) -> int:
        return int(connection.connection._sock.fileno())

    def identity(self, connection: Connection) -> object:
        return tuple(connection.exec_driver_sql(f"{_IDENTITY}, HEX(DATABASE())").one())

    def is_missing_table(self, error: DBAPIError) -> bool:
        # With no statement, it is the database of the URL that is missing, and no migration makes that.
        return error.statement is not None and code_of(error) in (Code.NO_TABLE, Code.NO_DATABASE)

    def is_conflict(self, error: DBAPIError) -> bool:
        return code_of(error) in (Code.DEADLOCK, Code.CHANGED_SINCE_SNAPSHOT)

    def _begin(self, connection: Connection) -> None:
        connecting.begin(connection)

    def lock(self, connection: Connection, name: str, *, wait: bool = True) -> bool:
        """A row, and not GET_LOCK, so that it ends with the transaction and InnoDB sees its deadlocks."""
        self.begin(connection)
        slot = crc32(name.encode()) % _LOCK_SLOTS
        row = select(locks.c.slot).where(locks.c.slot == slot)
        if not wait and connection.scalar(row) is not None:
            return connection.scalar(row.with_for_update(skip_locked=True)) is not None
        connection.execute(insert(locks).values(slot=slot).on_duplicate_key_update(slot=slot))
        return True

    def tag(self, connection: Connection, job: Job) -> None:
        tags.wear(connection, tags.name_of(self.schema, job))

    def end_transactions(self, connection: Connection, lost: Iterable[Job]) -> None:
        for thread in tags.wearers(connection, [tags.name_of(self.schema, job) for job in lost]):
            try:
                connection.exec_driver_sql(f"KILL {thread:d}")
            except DBAPIError as error:
                if code_of(error) not in (Code.NO_THREAD, Code.NOT_OUR_THREAD):
                    raise

    def among(self, column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
        return super().among(column, values) if values else false()

    def listed(self, values: Collection[Any]) -> tuple[Any, ...]:
        return tuple(values)

    def _among(self, column: ColumnElement[Any], name: str | None, listed: object) -> ColumnElement[bool]:
        these: ColumnElement[bool] = column.operate(IN_LIST, lists.parameter(name, listed))
        return and_(these, UNCOVERED) if column is jobs.c.seq else these

    def committed(self, connection: Connection, these: ColumnElement[bool]) -> ColumnElement[bool]:
        """InnoDB waits for every row that a locking read meets, even one that it then can't see."""
        seqs = connection.scalars(select(jobs.c.seq).where(these).limit(_MOST_LISTED)).all()
        return and_(self.among(jobs.c.seq, seqs), these)

    def verbatim(self, text: str) -> ColumnElement[str]:
        return func.from_base64(inserting.as_base64(text))

    def max_text_bytes(self, connection: Connection) -> int:
        return inserting.max_text_bytes(connection)

    def insert(self, connection: Connection, new: Sequence[NewJob], *, wake: bool) -> None:
        statements = inserting.statements(connection, self._jobs, new)
        if len(statements) > 1:
            self.begin(connection)
        for statement in statements:
            connection.exec_driver_sql(*statement)

    def heads(self, connection: Connection, apps: Sequence[str]) -> list[Head]:
        found = surveying.heads(connection, self._jobs, apps, self._streams)
        self._streams = [head.stream for head in found]
        return found

    def _lock_next(self, connection: Connection, order: Order, room: int) -> tuple[list[Job], Position, int]:
        return claiming.lock_next(connection, self._jobs, order, room)

    def lane_fronts(self, connection: Connection, stream: Stream, sizes: Mapping[str, int]) -> list[Row]:
        return self._lock_due(connection, claiming.lane_fronts(connection, self._jobs, stream, sizes))

    def _lock_claims(self, connection: Connection, seqs: Collection[int]) -> Iterable[Sequence[Any]]:
        found = connection.scalar(self._claims_as_json, {"seqs": self.listed(seqs)})
        return msgspec.json.decode(found or "[]", type=list[tuple[int, int | None]])

    def _archive(
        self, connection: Connection, seqs: Collection[int], ending: Ending, results: Mapping[int, str]
    ) -> None:
        encoded = {seq: inserting.as_base64(results[seq]) for seq in seqs if seq in results}
        sized = ((seq, 64 + len(encoded.get(seq, ""))) for seq in sorted(seqs))
        for packet in inserting.in_packets(connection, sized):
            listed = msgspec.json.encode(packet).decode()[1:-1]
            texts = [encoded.get(seq) for seq in packet] if encoded else []
            # INTERVAL finds a row's place in the sorted list by bisection.
            own = f"FROM_BASE64(ELT(INTERVAL(seq, {listed}){', %s' * len(texts)}))" if texts else "NULL"
            connection.exec_driver_sql(
                f"INSERT INTO {self._history} (state, finished_at, result, {_KEPT}) "
                f"SELECT %s, UTC_TIMESTAMP(6), COALESCE({own}, result), {_KEPT} "
                f"FROM {self._jobs} FORCE INDEX (PRIMARY) WHERE seq IN ({listed})",
                (ending.value, *texts),
            )
