"""A workflow is enqueued whole, and then timed like any drain."""

import time
from types import ModuleType

from benchmarks.scenario import Sample
from benchmarks.scenarios.drain import NUMBERS, seconds_to_drain
from benchmarks.watching import trial


def chord(contender: ModuleType) -> Sample:
    began = time.monotonic()
    contender.enqueue_chord(NUMBERS[:-1], NUMBERS[-1])
    enqueued = trial.jobs / (time.monotonic() - began)
    return {"jobs/s": trial.jobs / seconds_to_drain(contender), "enqueued/s": enqueued}


def chain(contender: ModuleType) -> Sample:
    contender.enqueue_chain(NUMBERS)
    return {"ms a step": 1000 * seconds_to_drain(contender) / trial.jobs}
