"""Clients in several processes that start together and commit for a fixed time."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier

Commit = Callable[[], None]
AsyncCommit = Callable[[], Awaitable[None]]


class Race:
    """One process's part. Each client first commits once, untimed, to open its connection."""

    def __init__(self, barrier: Barrier, seconds: float) -> None:
        self._barrier = barrier
        self._seconds = seconds
        self.commits = 0
        self.elapsed = 0.0

    def run_threads(self, clients: list[Commit]) -> None:
        def repeat(commit: Commit) -> int:
            count = 0
            while time.monotonic() < began + self._seconds:
                commit()
                count += 1
            return count

        with ThreadPoolExecutor(len(clients)) as threads:
            list(threads.map(lambda commit: commit(), clients))
            began = self._start()
            self.commits = sum(threads.map(repeat, clients))
            self.elapsed = time.monotonic() - began

    async def run_tasks(self, clients: list[AsyncCommit]) -> None:
        async def repeat(commit: AsyncCommit) -> None:
            while time.monotonic() < began + self._seconds:
                await commit()
                self.commits += 1

        await asyncio.gather(*(commit() for commit in clients))
        began = self._start()
        await asyncio.gather(*map(repeat, clients))
        self.elapsed = time.monotonic() - began

    def _start(self) -> float:
        self._barrier.wait(30)
        return time.monotonic()
