"""The parcels that one transaction of a session holds, from the first `delay()` to its end."""

from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, Transaction
from sqlalchemy.orm import SessionTransaction

from potatoq_sa.enqueue import activity, outbox, sending
from potatoq_sa.enqueue.call_site import CallSite
from potatoq_sa.enqueue.connection_hold import ConnectionHold
from potatoq_sa.enqueue.ending import Ending
from potatoq_sa.enqueue.internals import is_committing, is_over, links_of
from potatoq_sa.enqueue.parcel import Parcel, describe


class SessionHold:
    def __init__(self, root: SessionTransaction) -> None:
        self.root = root
        self.committed = False
        self.failed = False  # it rolled back, or its COMMIT did
        self.sent_in_savepoint: list[tuple[Connection, Parcel]] = []
        self._held: list[tuple[Parcel, list[SessionTransaction]]] = []  # each with the savepoints around it
        self._released: set[SessionTransaction] = set()
        self._followed: dict[Connection, Transaction | None] = {}
        self._site = CallSite.here()

    def __del__(self) -> None:
        self._drop("garbage-collected")

    @property
    def parcels(self) -> list[Parcel]:
        return [parcel for parcel, _ in self._held[:]]

    def add(self, parcel: Parcel) -> None:
        savepoints = []
        transaction = self.root.session.get_nested_transaction()
        while transaction is not None:
            if transaction.nested and not is_over(transaction):
                savepoints.append(transaction)
            transaction = transaction.parent
        self._held.append((parcel, savepoints))
        if len(self._held) == 1:
            self.follow_connections()

    def follow_connections(self) -> None:
        """A connection's own COMMIT comes after the last flush and every listener, so the rows go there."""
        for link in links_of(self.root):
            connection = link.connection
            if connection in self._followed or not link.transaction.is_active:
                continue
            self._followed[connection] = connection.get_transaction()
            ending = Ending.of(connection)
            ending.before_commit.append(partial(self._before_commit, connection))
            ending.if_undone.append(self._forget)
            ending.afterwards.append(partial(self._afterwards, link.joined))

    def release(self, savepoint: SessionTransaction) -> None:
        self._released.add(savepoint)

    def end_savepoint(self, savepoint: SessionTransaction) -> None:
        if savepoint in self._released:
            self._released.remove(savepoint)
            return
        while self._held and savepoint in self._held[-1][1]:
            self._held.pop()

    def end(self) -> None:
        outer = next((link for link in links_of(self.root) if link.joined), None)
        # Closing a session that joined with no savepoint leaves its writes in the outer transaction.
        left_behind = outer is not None and outer.transaction.is_active
        if not self.committed:
            for connection, parcel in self.sent_in_savepoint:
                if connection.in_transaction():
                    ConnectionHold.of(connection).add(replace(parcel, written=False))
        if self.failed or not (self.committed or left_behind):
            self._drop("closed")
        elif outer is None:
            sending.after_commit(self._take())
        elif self._held:
            ConnectionHold.of(outer.connection).add(*self._take())

    def _before_commit(self, connection: Connection) -> None:
        if not self._held or self.failed:
            return
        if outbox.is_doomed(connection):
            self.failed = True
            return
        # With several binds, rows beside mere reads could commit although the real writes then fail.
        writers = [other for other, began in self._followed.items() if activity.has_written(began)]
        if not writers or connection in writers:
            outbox.write_before_commit(connection, self.parcels)

    def _afterwards(self, joined: bool, committed: bool) -> None:
        if not committed and is_committing(self.root):
            self.failed = True
        if joined:  # The outer transaction has ended under the session.
            parcels = self._take()
            if committed and not self.failed:
                sending.after_commit(parcels)

    def _forget(self) -> None:
        self._held.clear()

    def _take(self) -> list[Parcel]:
        parcels, self._held = self.parcels, []
        return parcels

    def _drop(self, how: str) -> None:
        parcels = self._take()
        if parcels and not self.failed:
            self._site.warn(
                f"Dropped {describe(parcels)}: the session was {how} without commit() or rollback(). "
                "Commit it, or pass enqueue_on_commit=False to send regardless."
            )
