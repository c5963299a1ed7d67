"""Solo processes, which run one job at a time on their main thread, where a signal can interrupt it.

A worker process asks the supervisor for one, and then talks to it directly.
"""

import asyncio
import os
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, cast

import anyio

from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import Outcome, after_crash
from potatoq_sa.model.record import Progress
from potatoq_sa.worker.attempt import Attempts
from potatoq_sa.worker.board import Board
from potatoq_sa.worker.lifetime import Lifetime, describe_exit
lazy from potatoq_sa.api.app import Potatoq

_IDLE_SECONDS = 60.0
_PROGRESS_SECONDS = 0.2
NO_EXIT = 1000


class Solo:
    """The worker process's end."""

    def __init__(self, app: Potatoq, board: Board, line: Connection) -> None:
        self._app = app
        self._board = board
        self.line = line
        self.pid = 0
        self.slot = 0
        self.idle_since = 0.0

    async def receive(self) -> Any:
        await anyio.wait_readable(self.line.fileno())
        return self.line.recv()

    async def run(self, job: Job) -> Outcome:
        try:
            self.line.send(job)
            while isinstance(reply := await self.receive(), Progress):
                self._app.progress[reply.seq] = reply
        except EOFError, OSError:
            self.line.close()
            with anyio.move_on_after(0.5):
                while self._board.solo_exits[self.slot] == NO_EXIT:
                    await anyio.sleep(0.005)
            code = self._board.solo_exits[self.slot]
            return after_crash(job, "died" if code == NO_EXIT else describe_exit(code))
        outcome, spent = cast(tuple[Outcome, bool], reply)
        if spent:
            self.line.close()
        return outcome


class Solos:
    def __init__(self, app: Potatoq, board: Board, supervisor: Connection) -> None:
        self._app = app
        self._board = board
        self._supervisor = supervisor
        self._idle: list[Solo] = []

    @asynccontextmanager
    async def borrow(self, slot: int) -> AsyncIterator[Solo | None]:
        """None if no process could be started."""
        solo = self._reuse() or await self._start()
        if solo is None:
            yield None
            return
        solo.slot = slot
        self._board.solo_exits[slot] = NO_EXIT
        self._board.solo_pids[slot] = solo.pid
        try:
            yield solo
        finally:
            self._board.solo_pids[slot] = 0
            if not solo.line.closed:
                solo.idle_since = time.monotonic()
                self._idle.append(solo)

    def _reuse(self) -> Solo | None:
        while self._idle:
            solo = self._idle.pop()
            if not solo.line.poll():  # an idle one has something to read only once it is dead
                return solo
            solo.line.close()
        return None

    async def _start(self) -> Solo | None:
        ours, theirs = socket.socketpair()
        with theirs:
            send_handle(self._supervisor, theirs.fileno(), 0)
        solo = Solo(self._app, self._board, Connection(ours.detach()))
        try:
            solo.pid = await solo.receive()
        except EOFError, OSError:
            solo.line.close()
            await anyio.sleep(1)
            return None
        return solo

    def dismiss_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since >= seconds:
            self._idle.pop(0).line.close()


def serve(app: Potatoq, line: Connection) -> None:
    """The solo process's end: run what arrives, until the line closes."""
    attempts = {name: Attempts(plan) for name, plan in app.tasks.plans().items()}
    lifetime = Lifetime(app.conf)
    sending = threading.Lock()

    def forward_progress() -> None:
        with suppress(OSError):
            while True:
                time.sleep(_PROGRESS_SECONDS)
                with sending:
                    if app.progress:
                        line.send(app.progress.popitem()[1])

    threading.Thread(target=forward_progress, name="potatoq-progress", daemon=True).start()
    with suppress(EOFError, OSError), asyncio.Runner() as loop:
        line.send(os.getpid())
        while not lifetime.spent:
            job: Job = line.recv()
            ours = attempts[job.stream.task]
            if ours.plan.is_async:
                outcome = loop.run(ours.arun(job), context=Context())
            else:
                outcome = Context().run(ours.run, job, _soft_limit(ours))
            lifetime.count(1)
            with sending:
                app.progress.clear()
                line.send((outcome, lifetime.spent))


@contextmanager
def _soft_limit(attempts: Attempts) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise attempts.soft_limit_error()

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, attempts.plan.options.soft_time_limit or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
