"""Connections that threads take turns with."""

import os
from collections.abc import Callable


class Pool[T]:
    def __init__(self, close: Callable[[T], object]) -> None:
        self._close = close
        self._idle: list[T] = []
        self._pid = os.getpid()

    def take(self) -> T | None:
        if self._pid != os.getpid():  # a parent's connections are not ours to use, or to close
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put(self, connection: T) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        while (connection := self.take()) is not None:
            self._close(connection)
