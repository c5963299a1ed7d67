"""The part of a worker that runs no tasks, on threads that tasks can't block: heartbeats and the passes."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.exceptions import PotatoqError
from potatoq_sa.store import pruning, workers
from potatoq_sa.store.clock import EPOCH
from potatoq_sa.worker import logs
from potatoq_sa.worker.audit import Audit
from potatoq_sa.worker.beat import Beat
from potatoq_sa.worker.board import CLAIM_BITS, LEASE, SECOND, Board
from potatoq_sa.worker.passes import Pass, Passes
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_PROCESS_NUMBERS = 2 ** (63 - CLAIM_BITS) - 1


class Keeper:
    def __init__(self, app: Potatoq, queues: Sequence[str], slots: int, *, beat: bool) -> None:
        name = f"{socket.gethostname()}:{os.getpid()}"
        self.identity = workers.Identity(
            secrets.randbits(52), app.name, name, queues, [*app.tasks.plans()], slots
        )
        self._app = app
        self._database = app.database
        self._lost_after: float = app.conf.worker_lost_after
        self._interval = self._lost_after / 8
        self._lease = 0
        self._reported_at = self._heard_since = float("-inf")
        self._process_number = secrets.randbelow(_PROCESS_NUMBERS)
        self._pruned_to = EPOCH
        self._audit = Audit(app, self.identity.id)
        self._auditing = Passes(Pass("Auditing claims", self._audit.run, 0.5))
        self._heartbeat = Passes(
            Pass("Reporting", self._report, self._interval, due_at=time.monotonic() + self._interval)
        )
        self._threads = [
            self._heartbeat,
            self._auditing,
            Passes(Pass("Rescuing", self._rescue, self._interval)),
            Passes(Pass("Watching for silence", self._hang_up, 1.0)),
            Passes(
                Pass("Pruning history", self._prune_history, 5.0),
                Pass("Pruning", self._prune_leftovers, 60.0, due_at=time.monotonic() + 5),
                Pass("Pruning subscriptions", self._prune_subscriptions, self._lost_after),
                Pass("Burying unknown jobs", self._bury_unknown, min(60.0, app.conf.unknown_job_timeout / 2)),
            ),
        ]
        self._beat = Beat(app) if beat else None
        if self._beat:
            self._threads.append(Passes(Pass("Scheduling", self._beat.fire, 1.0)))

    @property
    def reporting(self) -> bool:
        return time.monotonic_ns() < self._lease

    def start(self) -> None:
        self._report()  # here, so that a wrong URL or a missing schema stops the worker with a message
        try:
            self._app.events.subscribe()
            if self._beat:
                self._beat.declare()
        except Exception:
            with suppress(PotatoqError):
                self._database.autocommit(workers.sign_off, self.identity.id)
            raise
        for passes in self._threads:
            passes.thread.start()

    def stop(self) -> None:
        """Call it once every process has departed. Whatever this can't hand back is rescued later."""
        for passes in self._threads:
            passes.stop()
        with suppress(PotatoqError):
            self._audit.run()
            self._heartbeat.thread.join()
            self._database.autocommit(workers.sign_off, self.identity.id)
        for passes in self._threads:
            passes.thread.join()

    def new_board(self, slots: int) -> Board:
        self._process_number = self._process_number % _PROCESS_NUMBERS + 1
        self._audit.boards[self._process_number] = board = Board(self._process_number, slots)
        board.header[LEASE] = self._lease
        return board

    def depart(self, board: Board, how: str) -> None:
        self._audit.depart(board, how)
        self._auditing.hurry()

    def _report(self) -> None:
        started = time.monotonic()
        self._database.autocommit(workers.report, self.identity, self._lost_after)
        if time.monotonic() - self._reported_at > 2.5 * self._interval:
            self._heard_since = time.monotonic()
        self._reported_at = time.monotonic()
        # Once the lease lapses our jobs may be rescued, so no process starts another.
        self._lease = int((started + self._lost_after) * SECOND)
        for board in list(self._audit.boards.values()):
            board.header[LEASE] = self._lease

    def _hang_up(self) -> None:
        self._database.hang_up(after=max(2.0, 3 * self._interval), thread=self._heartbeat.thread.ident)
        self._database.hang_up(after=45.0)

    def _may_judge(self) -> bool:
        """After an outage every heartbeat is stale. Judge others only once we have been heard for a while."""
        now = time.monotonic()
        heard_for, silent_for = now - self._heard_since, now - self._reported_at
        return heard_for >= self._lost_after * 2 / 3 and silent_for <= 2 * self._interval

    def _rescue(self) -> float | None:
        if not self._may_judge():
            return None
        count, deaths = self._database.autocommit(workers.rescue, self._app.name, self._may_judge)
        if count:
            log.warning("Rescued %d jobs from a worker that stopped reporting.", count)
        logs.report_deaths(self._app, deaths)
        return 0.0 if count else None

    def _prune_history(self) -> float | None:
        if (keep := self._app.conf.result_expires) is None:
            return None
        edge = self._database.transaction(pruning.prune_history, self._app.name, keep, self._pruned_to)
        self._pruned_to = edge or EPOCH
        return 0.0 if edge else min(30.0, keep / 4)

    def _prune_leftovers(self) -> float | None:
        more = self._database.transaction(
            pruning.prune_leftovers, self._app.name, self._app.conf.result_expires
        )
        return 0.1 if more else None

    def _prune_subscriptions(self) -> None:
        if self._may_judge():
            self._app.events.prune()

    def _bury_unknown(self) -> float | None:
        claimant, patience = Claimant(self.identity.id, 1), self._app.conf.unknown_job_timeout
        deaths = self._database.autocommit(pruning.bury_unknown, self._app.name, claimant, patience)
        logs.report_deaths(self._app, deaths)
        return 0.1 if deaths else None
