"""Counts of outcomes and durations, in shared memory that the supervisor adds up.

A meter has one writer, so it needs no lock. A new process carries on with the meter of the one that it
replaces, so the sums never fall and the memory never grows.
"""

import ctypes
from bisect import bisect_left
from collections.abc import Sequence
from multiprocessing.sharedctypes import RawArray
from time import monotonic_ns
from typing import Any, NamedTuple

from potatoq_sa.model.job import Ending, Job
from potatoq_sa.model.outcomes import Again, Cancelled, Dead, Outcome, Replaced, Succeeded
from potatoq_sa.store.settling import Finished
from potatoq_sa.worker.board import SECOND, Board

OUTCOMES = ("succeeded", "retried", "snoozed", "dead", "cancelled")
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, float("inf"))
_WIDTH = len(OUTCOMES) + len(BUCKETS) + 1


class Reading(NamedTuple):
    outcomes: dict[str, float]
    buckets: list[float]  # each on its own, not cumulative
    seconds: float


class Meter:
    def __init__(self, tasks: Sequence[str]) -> None:
        self.rows = {task: row * _WIDTH for row, task in enumerate(tasks)}
        self.cells: Any = RawArray(ctypes.c_double, len(tasks) * _WIDTH or 1)
        self.durations: dict[tuple[str, int], float] = {}  # of attempts that have ended but not settled

    def count(self, finished: Sequence[Finished]) -> None:
        cells = self.cells
        for job, outcome in finished:
            seconds = self.durations.pop((job.id, job.claim), None)
            row, name = self.rows.get(job.stream.task), _name(outcome)
            if row is None or name is None:
                continue
            cells[row + OUTCOMES.index(name)] += 1
            if seconds is not None and not _expired(outcome):
                cells[row + len(OUTCOMES) + bisect_left(BUCKETS, seconds)] += 1
                cells[row + _WIDTH - 1] += seconds


def add_up(meters: Sequence[Meter]) -> dict[str, Reading]:
    readings = {}
    for task, row in meters[0].rows.items():
        sums = [sum(column) for column in zip(*(m.cells[row : row + _WIDTH] for m in meters), strict=True)]
        readings[task] = Reading(dict(zip(OUTCOMES, sums, strict=False)), sums[len(OUTCOMES) : -1], sums[-1])
    return readings


class TimedBoard(Board):
    """Times every attempt, solo ones too. A worker with no metrics has a plain board, and pays nothing."""

    def __init__(self, board: Board, meter: Meter) -> None:
        vars(self).update(vars(board))
        self._durations = meter.durations
        self._began = [0] * board.slots

    def begin(self, slot: int, job: Job, now: int, deadline: int) -> bool:
        self._began[slot] = now
        return super().begin(slot, job, now, deadline)

    def end(self, slot: int, job: Job) -> None:
        self._durations[job.id, job.claim] = (monotonic_ns() - self._began[slot]) / SECOND
        super().end(slot, job)


def _name(outcome: Outcome) -> str | None:
    """None for a job that was only handed back."""
    match outcome:
        case Succeeded() | Replaced():
            return "succeeded"
        case Dead():
            return "dead"
        case Cancelled():
            return "cancelled"
        case Again(failure=None, when=None):
            return None
    return "retried" if outcome.failure else "snoozed"


def _expired(outcome: Outcome) -> bool:
    return type(outcome) is Cancelled and outcome.ending is Ending.EXPIRED
