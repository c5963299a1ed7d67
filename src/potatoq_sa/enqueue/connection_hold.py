"""Parcels that follow a Core connection's transaction: `using=connection`, or a session's outer one."""

from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.sql.expression import ReleaseSavepointClause, RollbackToSavepointClause, SavepointClause
from sqlalchemy.util.concurrency import in_greenlet

from potatoq_sa.enqueue import outbox, sending
from potatoq_sa.enqueue.ending import Ending
from potatoq_sa.enqueue.parcel import Parcel
from potatoq_sa.enqueue.sqlite_lock import blocker_of

_KEY = "_potatoq_hold"
_SAVEPOINT_ENDINGS = (ReleaseSavepointClause, RollbackToSavepointClause)


def can_execute(connection: Connection) -> bool:
    """An async connection works only under an await, and there a sync one would block the loop."""
    return connection.dialect.is_async == in_greenlet()


class ConnectionHold:
    """It lasts as long as its connection, and is emptied whenever a transaction ends."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._parcels: list[Parcel] = []
        self._savepoints: list[tuple[str, int]] = []  # each name, and how many parcels came before it
        self._tried = 0  # how many have had their chance of an early write
        self._following = False
        self._doomed = False
        event.listen(connection, "release_savepoint", self._end_savepoint)
        event.listen(connection, "rollback_savepoint", self._on_rollback_to)
        event.listen(connection, "before_execute", self._on_statement)

    @staticmethod
    def of(connection: Connection) -> ConnectionHold:
        if _KEY not in vars(connection):
            vars(connection)[_KEY] = ConnectionHold(connection)
        hold: ConnectionHold = vars(connection)[_KEY]
        return hold

    def add(self, *parcels: Parcel) -> None:
        if not self._connection.in_transaction():
            self._connection.begin()
        if not self._following:
            self._following, self._doomed = True, False
            self._savepoints.clear()
            ending = Ending.of(self._connection)
            ending.before_commit.append(self._before_commit)
            ending.if_undone.append(self._forget)
            ending.afterwards.append(self._afterwards)
        earlier = len(self._parcels)
        self._parcels += parcels
        try:
            self.write_waiting()
        except BaseException:
            self._drop_from(earlier)
            raise

    def write_waiting(self, *, in_sqlite_savepoint: bool = False) -> None:
        """Give rows to the parcels of the innermost savepoint, where that is safe. COMMIT takes the rest."""
        connection = self._connection
        waiting = self._parcels[max(self._tried, self._savepoints[-1][1] if self._savepoints else 0) :]
        if not waiting or not can_execute(connection):
            return
        if connection.dialect.name == "sqlite":
            # The driver sends no BEGIN before a savepoint, and then RELEASE would commit these rows.
            if connection.in_nested_transaction() and not in_sqlite_savepoint:
                return
            if any(blocker_of(parcel, besides=connection) for parcel in waiting):
                return
        self._tried = len(self._parcels)
        outbox.write_early(connection, waiting)

    def _drop_from(self, index: int) -> None:
        del self._parcels[index:]
        self._tried = min(self._tried, index)

    def _forget(self) -> None:
        self._drop_from(0)
        self._savepoints.clear()

    def _on_statement(self, connection: Connection, statement: Any, *rest: Any) -> None:
        if isinstance(statement, SavepointClause):  # its event comes before it has a name
            self._savepoints.append((statement.ident, len(self._parcels)))
        elif self._tried < len(self._parcels) and not isinstance(statement, _SAVEPOINT_ENDINGS):
            self.write_waiting()

    def _end_savepoint(self, connection: Connection, name: str, context: None) -> int:
        """Those still open inside it end too. Returns how many parcels came before it."""
        while self._savepoints:
            innermost, earlier = self._savepoints.pop()
            if innermost == name:
                return earlier
        return 0  # we didn't see it begin, so it is older than every parcel

    def _on_rollback_to(self, connection: Connection, name: str, context: None) -> None:
        self._drop_from(self._end_savepoint(connection, name, context))

    def _before_commit(self) -> None:
        self._tried = len(self._parcels)
        self._doomed = outbox.is_doomed(self._connection)
        if not self._doomed:
            outbox.wake_before_commit(self._connection, self._parcels[:])
            outbox.write_before_commit(self._connection, self._parcels[:])

    def _afterwards(self, committed: bool) -> None:
        parcels, self._parcels = self._parcels, []
        self._tried, self._following = 0, False
        if committed and not self._doomed:
            sending.after_commit(parcels)
