"""Background work is a bounded pass on a timer. This loop owns the timing, the back-off and the stopping."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from potatoq_sa.worker.calls import Trouble


@dataclass
class Pass:
    """`work` may return the seconds until it should run next, in place of `interval`."""

    activity: str
    work: Callable[[], float | None]
    interval: float
    due_at: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        self._trouble = Trouble(self.activity)

    def run(self) -> None:
        self.due_at = float("inf")  # so that a `hurry` during the work is kept
        try:
            pause = self.work()
            self._trouble.clear()
        except Exception as error:
            pause = self._trouble.pause_after(error)
        self.due_at = min(self.due_at, time.monotonic() + (self.interval if pause is None else pause))


class Passes:
    """Some passes that take turns on one thread."""

    def __init__(self, *passes: Pass) -> None:
        self._passes = passes
        self._wake = threading.Event()
        self._stopped = False
        self.thread = threading.Thread(target=self._loop, name=f"potatoq {passes[0].activity}", daemon=True)

    def hurry(self) -> None:
        for each in self._passes:
            each.due_at = 0.0
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def _loop(self) -> None:
        while not self._stopped:
            first = min(self._passes, key=lambda each: each.due_at)
            if (wait := first.due_at - time.monotonic()) > 0:
                self._wake.wait(wait)
                self._wake.clear()
            else:
                first.run()
