"""Callbacks on both sides of a connection's COMMIT or ROLLBACK.

SQLAlchemy has no event for after either. So the methods that end a transaction are shadowed on the one
`Connection` object, until that transaction ends.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection

_KEY = "_potatoq_ending"
_COMMITS = ("_commit_impl", "_commit_twophase_impl")
_ROLLBACKS = ("_rollback_impl", "_rollback_twophase_impl")
_PREPARE = "_prepare_twophase_impl"


class Ending:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.before_commit: list[Callable[[], None]] = []
        self.if_undone: list[Callable[[], None]] = []  # the database rolled back by itself, and work goes on
        self.over = False
        self.wants_lock = False  # SQLite's write lock, which it has or is waiting for
        self.keeps_lock = False  # until it ends, and not just for one statement
        self.afterwards: list[Callable[[bool], None]] = []  # each is told whether it committed
        self.lock = threading.RLock()  # for adding a callback from another thread
        shadows = vars(connection)
        shadows[_KEY] = self
        shadows[_PREPARE] = partial(self._prepare, _PREPARE)
        for name in _COMMITS:
            shadows[name] = partial(self._commit, name)
        for name in _ROLLBACKS:
            shadows[name] = partial(self._roll_back, name)

    @staticmethod
    def of(connection: Connection) -> Ending:
        return Ending.existing(connection) or Ending(connection)

    @staticmethod
    def existing(connection: Connection) -> Ending | None:
        return vars(connection).get(_KEY)

    def _prepare(self, name: str, *args: Any) -> None:
        while self.before_commit:
            self.before_commit.pop(0)()
        getattr(type(self.connection), name)(self.connection, *args)

    def _commit(self, name: str, *args: Any) -> None:
        has_callbacks = bool(self.before_commit or self.afterwards)
        try:
            self._prepare(name, *args)
        except BaseException:
            # SQLAlchemy takes a failed COMMIT to have ended the transaction, and may return the
            # connection to its pool with no ROLLBACK. The next user would commit these writes.
            if has_callbacks and not self.connection.invalidated:
                with suppress(Exception):
                    self.connection.dialect.do_rollback(self.connection.connection)
            self._finish(committed=False)
            raise
        self._finish(committed=True)

    def _roll_back(self, name: str, *args: Any) -> None:
        try:
            getattr(type(self.connection), name)(self.connection, *args)
        finally:
            self._finish(committed=False)

    def _finish(self, *, committed: bool) -> None:
        with self.lock:
            self.over = True
        for name in (_KEY, _PREPARE, *_COMMITS, *_ROLLBACKS):
            vars(self.connection).pop(name, None)
        self.before_commit.clear()
        self.if_undone.clear()
        self._tell(committed)

    def _tell(self, committed: bool) -> None:
        try:
            while self.afterwards:
                self.afterwards.pop(0)(committed)
        finally:
            if self.afterwards:  # one was cancelled, and the rest must still hear
                self._tell(committed)
