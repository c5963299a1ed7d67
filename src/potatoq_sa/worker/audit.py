"""Compares what the database says a worker holds with what its processes' boards show, and mends the gap.

This one pass covers a process that died or stalled, a claim whose reply was lost, a claim that was
rescued from us, and `revoke(terminate=True)`.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import HANDED_BACK, Outcome, Stop, after_crash, after_stop
from potatoq_sa.store import workers
from potatoq_sa.store.workers import Holding
from potatoq_sa.worker import logs
from potatoq_sa.worker.board import CLAIM_BITS, FETCHING, LAST_CLAIM, PULSE, RECALLED, SECOND, Board, Running
lazy from potatoq_sa.api.app import Potatoq

_RECALL_AFTER = 0.9
_WATCH_AFTER_CLAIM = 5.0  # a claim that was on its way when its process died may still land
_QUIET_INTERVAL = 15.0
_IDLE_TICK = 1.0
_BATCH = 500


class Audit:
    def __init__(self, app: Potatoq, worker: int) -> None:
        self._app = app
        self._worker = worker
        self._lock = threading.Lock()
        self.boards: dict[int, Board] = {}
        self._departed: dict[int, tuple[list[Running], str]] = {}
        self._first_seen: dict[int, float] = {}
        self._last_claims = 0
        self._watch_until = 0.0
        self._ran_at = 0.0

    def depart(self, board: Board, how: str) -> None:
        """The board's process is gone for good, in the way that `how` describes."""
        self._departed[board.number] = (board.running(), how)
        del self.boards[board.number]

    def run(self) -> float | None:
        with self._lock:
            started = time.monotonic()
            # In this order, a process that departs in between is in both rather than in neither.
            boards, departed = dict(self.boards), dict(self._departed)
            if (last_claims := sum(b.header[LAST_CLAIM] for b in boards.values())) != self._last_claims:
                self._last_claims, self._watch_until = last_claims, started + _WATCH_AFTER_CLAIM
            if (
                departed
                or self._first_seen
                or started < self._watch_until
                or started > self._ran_at + _QUIET_INTERVAL
            ):
                self._compare({n: board for n, board in boards.items() if n not in departed}, departed)
                self._ran_at = started
                for number in departed:
                    del self._departed[number]
            if started > self._watch_until and not self._first_seen:
                return _IDLE_TICK
            # Beside a long open transaction the query slows down, and mustn't take over the database.
            return min(max(0.5, 10 * (time.monotonic() - started)), 30.0)

    def _compare(self, boards: dict[int, Board], departed: dict[int, tuple[list[Running], str]]) -> None:
        for board in boards.values():
            self._recall(board)
        before = {number: board.running() for number, board in boards.items()}
        holdings = self._app.database.autocommit(workers.holdings, self._worker)
        now = time.monotonic()
        self._first_seen = {each.claim: self._first_seen.get(each.claim, now) for each in holdings}

        by_process = defaultdict(list)
        for holding in holdings:
            by_process[holding.claim >> CLAIM_BITS].append(holding)
        stranded: list[Holding] = []
        for number, board in boards.items():
            stranded += self._check(board, before[number], by_process.pop(number, []))
        for number, held in by_process.items():
            # A process that came or went during the query is left for the next pass.
            if number in departed or not (number in self.boards or number in self._departed):
                stranded += held
        interrupted = {(e.seq, e.claim): (e, how) for running, how in departed.values() for e in running}
        for start in range(0, len(stranded), _BATCH):
            jobs = self._app.database.autocommit(workers.load, stranded[start : start + _BATCH])
            finished = [(job, self._outcome(job, interrupted.get((job.seq, job.claim)))) for job in jobs]
            logs.report_deaths(self._app, self._app.database.transaction(workers.take_back, finished))
            logs.report_outcomes(self._app, finished)

    def _recall(self, board: Board) -> None:
        """Forbid the start of jobs that were claimed a while ago. Those that have started are unaffected."""
        header, old = board.header, time.monotonic() - _RECALL_AFTER
        lively = time.monotonic_ns() - header[PULSE] < SECOND
        in_flight = header[FETCHING] if lively else 0
        claims = [
            claim
            for claim, seen in self._first_seen.items()
            if claim >> CLAIM_BITS == board.number and seen < old and claim != in_flight
        ]
        header[RECALLED] = max([header[RECALLED], *claims])

    def _check(self, board: Board, before: Sequence[Running], held: Sequence[Holding]) -> list[Holding]:
        """Stop the jobs that must not go on, and return the recalled ones that never started."""
        by_attempt = {(holding.seq, holding.claim): holding for holding in held}
        # A job that ended during the query is missing too, but a stop applies only to the attempt it names.
        for entry in before:
            if (holding := by_attempt.get((entry.seq, entry.claim))) is None:
                if entry.seq > 0:  # a broker's job may have no row
                    board.stop(entry, Stop.CLAIM_LOST)
            elif holding.terminating:
                board.stop(entry, Stop.REVOKED)
        recalled = [holding for holding in held if holding.claim <= board.header[RECALLED]]
        started = board.started() if recalled else set()
        return [holding for holding in recalled if (holding.seq, holding.claim) not in started]

    def _outcome(self, job: Job, interrupted: tuple[Running, str] | None) -> Outcome:
        if interrupted is None:
            return HANDED_BACK
        entry, how = interrupted
        if entry.stop:
            plan = self._app.tasks.plan(job.stream.task)
            return after_stop(job, entry.stop, plan.options, plan.limits)
        return HANDED_BACK if entry.solo_pid else after_crash(job, how)
