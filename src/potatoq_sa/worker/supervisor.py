"""Starts, replaces and stops the processes that run jobs. It runs none itself, so no task can stall it."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle
from typing import Any

from potatoq_sa.model.outcomes import Stop
from potatoq_sa.worker import children, logs
from potatoq_sa.worker.board import DOZE, DOZE_AFTER, IDLE, LAST_CLAIM, MODE, PULSE, SECOND, Board, Mode
from potatoq_sa.worker.burst import Burst
from potatoq_sa.worker.keeper import Keeper
from potatoq_sa.worker.launch import Launch
from potatoq_sa.worker.lifetime import describe_exit
from potatoq_sa.worker.meters import Meter
from potatoq_sa.worker.passes import Pass, Passes
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_TICK = 0.1
_GRACE = 1.0  # for a job that was asked to stop, before its process is killed
_REVOKE_GRACE = 5.0
_SIGN_OFF = 3.0
_STUCK_AFTER = 30.0


@dataclass
class Child:
    process: BaseProcess
    board: Board
    requests: Connection
    meter: Meter | None
    solos: list[BaseProcess] = field(default_factory=list)


class Supervisor:
    def __init__(self, app: Potatoq, launch: Launch, processes: int) -> None:
        self._app = app
        self._launch = launch
        self._processes = processes
        self._context = multiprocessing.get_context("forkserver")
        self._children: list[Child] = []
        self._dismissed: list[BaseProcess] = []
        self._mode = Mode.RUN
        self._mode_since = 0.0
        self._start_after = 0.0
        self.keeper = Keeper(app, launch.queues, processes * app.conf.worker_concurrency, beat=launch.beat)
        self.signalled = False
        self._tended_at = self._busy_at = time.monotonic()
        # Ours comes first, for the jobs of processes that died. Then one for each child.
        self.meters = [Meter(sorted(app.tasks.plans())) for _ in range(1 + processes) if launch.health]
        self._spare_meters = self.meters[1:]
        logs.outcome_listeners.extend(meter.count for meter in self.meters[:1])

    @property
    def running(self) -> int:
        return sum(len(child.board.running()) for child in list(self._children))

    def why_not_alive(self) -> str | None:
        """Never the database: a restart can't mend that, and would interrupt the running jobs."""
        return "The supervisor is stuck." if time.monotonic() - self._tended_at > _STUCK_AFTER else None

    def why_not_ready(self) -> str | None:
        if self._mode:
            return "The worker is stopping."
        if not self.keeper.reporting:
            return "Heartbeats aren't reaching the database."
        if not any(child.board.header[PULSE] for child in list(self._children)):
            return "No process is up to run jobs."
        return self.why_not_alive()

    def drain(self) -> None:
        self._enter(Mode.DRAIN)

    def run(self) -> None:
        """Until a signal, or with `--burst` the end of the work. The keeper must have been started."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if self._launch.burst:
            burst = Burst(self._app, self._launch.queues, self._all_idle, self.drain)
            Passes(Pass("Looking for work", burst.look, 0.05)).thread.start()
        announced = Mode.RUN
        try:
            while self._children or not self._mode:
                if self._mode != announced:
                    self._announce(announced := self._mode)
                self._tend()
        finally:
            for child in list(self._children):
                self._kill(child, Stop.SHUTDOWN)
                self._reap(child)
            for solo in self._dismissed:
                solo.join(_GRACE)
                _end(solo)
            # On a thread, because the database may be out of reach.
            signing_off = threading.Thread(target=self.keeper.stop, daemon=True)
            signing_off.start()
            signing_off.join(_SIGN_OFF)

    def _on_signal(self, *_: object) -> None:
        self.signalled = True
        self._enter(Mode.ABANDON if self._mode else Mode.DRAIN)

    def _enter(self, mode: Mode) -> None:
        if mode > self._mode:
            self._mode, self._mode_since = mode, time.monotonic()
            for child in self._children:
                child.board.header[MODE] = mode

    def _announce(self, mode: Mode) -> None:
        running = self.running
        if mode is Mode.DRAIN and not running:
            log.info("Stopping.")
        elif mode is Mode.DRAIN:
            timeout = self._app.conf.worker_shutdown_timeout
            log.info(
                "Stopping. %d running jobs get %g s; signal again to hand them back now.", running, timeout
            )
        else:
            log.warning("Handing back %d running jobs.", running)

    def _all_idle(self) -> bool:
        return bool(self._children) and all(child.board.header[IDLE] for child in self._children)

    def _tend(self) -> None:
        self._tended_at = time.monotonic()
        while (
            not self._mode and len(self._children) < self._processes and time.monotonic() > self._start_after
        ):
            self._start_child()
        watched: list[Any] = [child.requests for child in self._children if not child.requests.closed]
        watched += [each.sentinel for child in self._children for each in (child.process, *child.solos)]
        ready = wait(watched, self._patience())
        for child in list(self._children):
            if child.process.sentinel in ready:
                self._reap(child)
                continue
            if child.requests in ready:
                self._start_solo(child)
            for solo in [solo for solo in child.solos if solo.sentinel in ready]:
                self._reap_solo(child, solo)
            self._enforce(child)
        self._dismissed = [solo for solo in self._dismissed if solo.is_alive()]
        if (
            self._mode is Mode.DRAIN
            and time.monotonic() - self._mode_since > self._app.conf.worker_shutdown_timeout
        ):
            self._enter(Mode.ABANDON)

    def _patience(self) -> float:
        """A child's death or request ends the wait, so with no job to time, it can be long."""
        if self._mode or len(self._children) < self._processes or not self._all_idle():
            self._busy_at = self._tended_at
        return DOZE if self._tended_at - self._busy_at > DOZE_AFTER else _TICK

    def _start_child(self) -> None:
        board = self.keeper.new_board(self._app.conf.worker_concurrency)
        ours, theirs = self._context.Pipe()
        meter = self._spare_meters[-1] if self.meters else None
        with theirs:
            process = self._spawn(children.run_shared, self.keeper.identity.id, board, theirs, meter)
        if process is None:
            ours.close()
            return self.keeper.depart(board, "never started")
        self._children.append(Child(process, board, ours, meter))
        del self._spare_meters[-1:]
        board.header[MODE] = self._mode  # a signal may have come meanwhile
        return None

    def _start_solo(self, child: Child) -> None:
        try:
            line = Connection(recv_handle(child.requests))
        except EOFError, OSError, RuntimeError:
            return child.requests.close()
        with line:
            if solo := self._spawn(children.run_solo, line):
                child.solos.append(solo)
        return None

    def _spawn(self, target: Any, *args: object) -> BaseProcess | None:
        # Not daemonic, so that tasks may start processes of their own.
        process = self._context.Process(target=target, args=(self._launch, *args), daemon=False)
        try:
            process.start()
        except (OSError, EOFError) as error:
            log.error("A process could not be started: %s", error)
            self._start_after = time.monotonic() + 1
            return None
        return process

    def _enforce(self, child: Child) -> None:
        child.board.stop_overdue()
        now = time.monotonic_ns()
        if self._mode is Mode.ABANDON and time.monotonic() - self._mode_since > _GRACE:
            return self._kill(child, Stop.SHUTDOWN)
        for entry in child.board.running():
            if entry.stop and entry.solo_pid:
                for solo in child.solos:
                    if solo.pid == entry.solo_pid:
                        solo.kill()
            elif entry.stop:
                grace = _REVOKE_GRACE if entry.stop is Stop.REVOKED else _GRACE
                if now - entry.stopped_at > grace * SECOND:
                    return self._kill(child, Stop.NEIGHBOUR)
        return None

    def _kill(self, child: Child, reason: Stop) -> None:
        child.board.stop_all(reason)
        child.process.kill()

    def _reap_solo(self, child: Child, solo: BaseProcess) -> None:
        child.solos.remove(solo)
        code = _end(solo)
        for entry in child.board.running():
            if entry.solo_pid == solo.pid:
                child.board.solo_exits[entry.slot] = code

    def _reap(self, child: Child) -> None:
        """Its jobs are released only once nothing can still be running them."""
        self._children.remove(child)
        code = _end(child.process)
        working = {entry.solo_pid for entry in child.board.running()}
        for solo in child.solos:
            if solo.pid in working:
                _end(solo)
            else:
                self._dismissed.append(solo)  # it leaves by itself, now that its line has closed
        child.requests.close()
        if child.meter:
            self._spare_meters.append(child.meter)
        self.keeper.depart(child.board, describe_exit(code))
        if code and not self._mode:
            log.warning("Process %d %s. Starting another.", child.process.pid, describe_exit(code))
            if not child.board.header[LAST_CLAIM]:  # it may be failing as it starts
                self._start_after = time.monotonic() + 0.5


def _end(process: BaseProcess) -> int:
    if process.exitcode is None:
        process.kill()
        process.join()
    elif process.exitcode == 255 and process.pid:
        # This is also what the death of the fork server looks like, and then the process lives on.
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    return process.exitcode or 0
