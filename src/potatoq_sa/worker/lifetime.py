"""When a process has done enough, and how to say why one ended."""

import signal
import sys
from contextlib import suppress
lazy import resource

from potatoq_sa.model.settings import Settings


class Lifetime:
    """Counts towards `worker_max_tasks_per_child` and `worker_max_memory_per_child`."""

    def __init__(self, conf: Settings | None) -> None:
        self.jobs_left: int = (conf and conf.worker_max_tasks_per_child) or sys.maxsize
        self._max_kibibytes: int | None = conf.worker_max_memory_per_child if conf else None

    def count(self, jobs: int) -> None:
        self.jobs_left -= jobs
        if self._max_kibibytes and _peak_kibibytes() > self._max_kibibytes:
            self.jobs_left = 0

    @property
    def spent(self) -> bool:
        return self.jobs_left <= 0


def _peak_kibibytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def describe_exit(code: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"
