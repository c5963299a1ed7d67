"""From SIGKILL to the restart of the job that was running."""

import time
from pathlib import Path
from types import ModuleType

import psutil

from benchmarks import starts
from benchmarks.processes import Processes
from benchmarks.scenario import Sample
from benchmarks.watching import trial, wait_for_starts


def after_kill(ours: ModuleType, whole_worker: bool) -> Sample:
    note = Path(trial.folder, "pid")
    with Processes(ours.workers("noop", processes=1)) as first:
        ours.endless.delay(starts.SPARE, str(note))
        wait_for_starts(starts.SPARE_JOB, first)
        with Processes(ours.workers("noop", processes=1)) as second:
            time.sleep(5)  # until the second is up, and both are at rest
            starts.forget(starts.SPARE_JOB)
            killed_at = time.monotonic()
            if whole_worker:
                first.kill()
            else:
                psutil.Process(int(note.read_text())).kill()
            wait_for_starts(starts.SPARE_JOB, second)
            first.kill()
            second.kill()
    return {"s": starts.of(starts.SPARE_JOB)[0] - killed_at}
