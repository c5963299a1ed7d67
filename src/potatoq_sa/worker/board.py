"""Shared memory in which a process shows what it has started, in case it dies or stalls.

There is no lock, which a killed process could leave held. Each value is one aligned 64-bit word, and the
order of the writes does the rest.
"""

import ctypes
import itertools
from enum import IntEnum
from multiprocessing.sharedctypes import RawArray
from time import monotonic_ns
from typing import Any, NamedTuple

from potatoq_sa.model.job import Job
from potatoq_sa.model.outcomes import Stop

SECOND = 10**9
MAX_AHEAD = 4000
"""The most jobs that a process claims beyond its free slots."""

DOZE, DOZE_AFTER = 0.8, 2.0
"""Seconds between looks at an idle board, from either side, and until a board counts as idle."""

CLAIM_BITS = 40
"""A claim is a process's number, followed by this many bits that count its claims."""

# The header. The supervisor writes the first three, and the process the rest.
MODE, LEASE, RECALLED, PULSE, LAST_CLAIM, FETCHING, IDLE, STOPS = range(8)
_COLUMNS = 8


class Mode(IntEnum):
    RUN = 0
    DRAIN = 1  # finish what has started
    ABANDON = 2  # leave now


class Running(NamedTuple):
    slot: int
    seq: int
    claim: int
    deadline: int  # also tells this attempt from the slot's next
    solo_pid: int
    stop: Stop | None
    stopped_at: int


class Board:
    def __init__(self, number: int, slots: int, memory: Any = None) -> None:
        self.number = number
        self.slots = slots
        self.capacity = slots + 2 * MAX_AHEAD
        """The most jobs that the process may hold unsettled."""
        size = _COLUMNS * (1 + slots) + 2 * self.capacity
        self._memory = RawArray(ctypes.c_int64, size) if memory is None else memory
        words = memoryview(self._memory).cast("B").cast("q")
        self.header, rest = words[:_COLUMNS], words[_COLUMNS:]
        (
            self._seqs,
            self._claims,
            self._deadlines,
            self.solo_pids,
            self.solo_exits,
            self._stopped_deadlines,
            self._stop_reasons,
            self._stop_times,
        ) = (rest[column * slots : (column + 1) * slots] for column in range(_COLUMNS))
        ring = rest[_COLUMNS * slots :]
        self._ended_seqs, self._ended_claims = ring[: self.capacity], ring[self.capacity :]
        self._ring_places = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return Board, (self.number, self.slots, self._memory)

    # The process's side

    def begin(self, slot: int, job: Job, now: int, deadline: int) -> bool:
        """False if the job may no longer start.

        This writes and then reads, and a recall does the same the other way round, so one of the two
        always sees the other.
        """
        self._seqs[slot] = job.seq
        self._claims[slot] = job.claim
        self._deadlines[slot] = deadline
        header = self.header
        return job.claim > header[RECALLED] and now < header[LEASE] and not header[MODE]

    def end(self, slot: int, job: Job) -> None:
        place = next(self._ring_places) % self.capacity
        self._ended_seqs[place] = job.seq
        self._ended_claims[place] = job.claim
        self._deadlines[slot] = 0

    def stop_of(self, slot: int) -> Stop | None:
        deadline = self._deadlines[slot]
        return (
            Stop(self._stop_reasons[slot]) if deadline and self._stopped_deadlines[slot] == deadline else None
        )

    # Either side

    def running(self) -> list[Running]:
        found = []
        for slot in itertools.compress(range(self.slots), self._deadlines):
            deadline = self._deadlines[slot]
            job = (self._seqs[slot], self._claims[slot], deadline, self.solo_pids[slot])
            entry = Running(slot, *job, self.stop_of(slot), self._stop_times[slot])
            if deadline and self._deadlines[slot] == deadline:
                found.append(entry)
        return found

    def started(self) -> set[tuple[int, int]]:
        """The `seq` and claim of every job that has started and may be unsettled, with some older ones."""
        # The slots first: a job enters the ring before it leaves its slot.
        in_slots = {(entry.seq, entry.claim) for entry in self.running()}
        return in_slots | set(zip(self._ended_seqs, self._ended_claims, strict=True))

    def stop(self, entry: Running, reason: Stop) -> None:
        """Ask for an attempt to be stopped. The first reason given stands."""
        if self._stopped_deadlines[entry.slot] != entry.deadline == self._deadlines[entry.slot]:
            self._stop_reasons[entry.slot] = reason
            self._stop_times[entry.slot] = monotonic_ns()
            self._stopped_deadlines[entry.slot] = entry.deadline
            self.header[STOPS] += 1

    def stop_all(self, reason: Stop) -> None:
        for entry in self.running():
            self.stop(entry, reason)

    def stop_overdue(self) -> None:
        now = monotonic_ns()
        if min(filter(None, self._deadlines), default=now) < now:
            for entry in self.running():
                if entry.deadline < now:
                    self.stop(entry, Stop.TIME_LIMIT)
