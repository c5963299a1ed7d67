"""How a worker's loops reach the database, wait for each other, and outlive an outage."""

import asyncio
import logging
import math
import random
from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio
from sqlalchemy import Connection

from potatoq_sa.model.exceptions import PotatoqError
from potatoq_sa.store.database import Database

log = logging.getLogger("potatoq_sa")


class Calls:
    """Store functions on threads of our own, which tasks can't use up."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._threads = anyio.CapacityLimiter(math.inf)

    async def on_thread[T, *Ts](self, work: Callable[[*Ts], T], *args: *Ts) -> T:
        return await anyio.to_thread.run_sync(work, *args, abandon_on_cancel=True, limiter=self._threads)

    async def autocommit[T, *Ts](self, work: Callable[[Connection, *Ts], T], *args: *Ts) -> T:
        return await self.on_thread(lambda: self.database.autocommit(work, *args))

    async def transaction[T, *Ts](self, work: Callable[[Connection, *Ts], T], *args: *Ts) -> T:
        return await self.on_thread(lambda: self.database.transaction(work, *args))


class Bell:
    """Wakes one waiting loop. A ring that comes early is kept."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float = math.inf) -> None:
        if not self._rung:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            # uvloop rounds to milliseconds, and waking early would only mean waiting again.
            timer = loop.call_later(max(timeout, 0.001), self.ring) if timeout < math.inf else None
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
        self._rung = False


class Trouble:
    """Backs off after each failure of a loop, and logs a run of them once."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._failures = 0

    def pause_after(self, error: Exception) -> float:
        if not self._failures:
            expected = isinstance(error, PotatoqError)
            log.warning("%s failed, and will be retried: %s", self._activity, error, exc_info=not expected)
        self._failures += 1
        return min(0.02 * 2.0 ** min(self._failures, 10), 1.0) * random.uniform(0.5, 1)

    def clear(self) -> None:
        if self._failures > 1:
            log.info("%s works again.", self._activity)
        self._failures = 0


async def keep_doing(activity: str, step: Callable[[], Awaitable[None]]) -> NoReturn:
    trouble = Trouble(activity)
    while True:
        try:
            await step()
        except Exception as error:
            await anyio.sleep(trouble.pause_after(error))
        else:
            trouble.clear()
