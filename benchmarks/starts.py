"""When each job started, in memory shared by all processes. Writing it is a no-op job's whole body."""

import mmap
import time
from pathlib import Path

from benchmarks.trial import current

_SLOT = 8
_UNSET = bytes(_SLOT)

SPARE = current().jobs
"""The number of jobs that aren't being timed."""
SPARE_JOB = range(SPARE, SPARE + 1)

with Path(current().folder, "starts").open("a+b") as _file:
    _file.truncate((SPARE + 1) * _SLOT)
    _memory = mmap.mmap(_file.fileno(), 0)
_times = memoryview(_memory).cast("d")


def record(number: int) -> None:
    _times[number] = time.monotonic()


def of(numbers: range) -> list[float]:
    return list(_times[numbers.start : numbers.stop])


def forget(numbers: range) -> None:
    _memory[numbers.start * _SLOT : numbers.stop * _SLOT] = _UNSET * len(numbers)


def first_missing(numbers: range) -> int | None:
    offset = _memory.find(_UNSET, numbers.start * _SLOT, numbers.stop * _SLOT)
    return None if offset < 0 else offset // _SLOT
