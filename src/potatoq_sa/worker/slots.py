"""The slots of one process. Each is a long-lived coroutine that takes jobs from the same line.

A slot that meets a sync job moves to a thread, and stays there for as long as sync jobs keep coming.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from enum import Enum, auto
from time import monotonic, monotonic_ns

import anyio
from anyio.abc import TaskGroup

from potatoq_sa.api.plan import Plan
from potatoq_sa.model.job import Ending, Job, Stream
from potatoq_sa.model.limits import Gate
from potatoq_sa.model.outcomes import (
    HANDED_BACK,
    Again,
    Cancelled,
    Outcome,
    Pause,
    Stop,
    Succeeded,
    after_stop,
)
from potatoq_sa.model.values import MAX_SECONDS
from potatoq_sa.store.settling import Finished
from potatoq_sa.worker.attempt import Attempts
from potatoq_sa.worker.board import SECOND, Board
from potatoq_sa.worker.solos import Solos
from potatoq_sa.worker.stepping import in_fresh_context

QUICK = SECOND // 20
"""Only tasks whose jobs take less than this are claimed ahead."""


class Place(Enum):
    LOOP = auto()
    THREAD = auto()
    SOLO = auto()


class Runner:
    """How this process runs one task."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.attempts = Attempts(plan)
        self.time_limit = int((plan.options.time_limit or MAX_SECONDS) * SECOND)
        self.quick = False


class Slots:
    def __init__(
        self, plans: Mapping[str, Plan], board: Board, solos: Solos | None, on_news: Callable[[], None]
    ) -> None:
        self.runners = {name: Runner(plan) for name, plan in plans.items()}
        self.waiting: deque[Job] = deque()
        self.finished: deque[Finished] = deque()
        self.begun: deque[tuple[Job, Gate]] = deque()  # starts to report, for their rate limits
        self.start_by: dict[int, int] = {}  # for their claims, the end of the reservation
        self.pausing: dict[Runner, float] = {}  # tasks that a job paused, and when that was written
        self.busy = 0
        self.quick_ends = 0
        self._board = board
        self._solos = solos
        self._on_news = on_news
        self._threads = anyio.CapacityLimiter(board.slots)
        self._tasks: list[asyncio.Task[None] | None] = []
        self._on_threads: set[int] = set()
        self._cancelled: set[int] = set()
        self._resting: list[asyncio.Future[None]] = []
        self._waking = False
        self._closing = False
        self._group: TaskGroup

    async def run(self) -> None:
        async with anyio.create_task_group() as self._group:
            try:
                await anyio.sleep_forever()
            finally:
                self._closing = True

    @property
    def on_threads(self) -> int:
        return len(self._on_threads)

    def place(self, stream: Stream) -> Place:
        plan = self.runners[stream.task].plan
        if self._solos and (plan.solo or stream.route.solo):
            return Place.SOLO
        return Place.LOOP if plan.is_async else Place.THREAD

    def offer(self, jobs: Sequence[Job], *, first: bool = False) -> None:
        if first:
            self.waiting.extendleft(reversed(jobs))
        else:
            self.waiting.extend(jobs)
        self._wake_one()
        self._on_news()

    def hand_back(self) -> None:
        """Give up every job that hasn't started."""
        while job := self._next():
            self.finished.append((job, HANDED_BACK))
            self._on_news()

    def stop_as_asked(self) -> bool:
        """Cancel the async jobs that the board marks. Returns whether a marked job is beyond our reach."""
        stuck = False
        for entry in self._board.running():
            if entry.stop is None or entry.solo_pid or entry.slot in self._cancelled:
                continue
            if entry.slot in self._on_threads:
                stuck = True
            elif task := self._tasks[entry.slot]:
                self._cancelled.add(entry.slot)
                task.cancel()
        return stuck

    def note_pauses_written(self, batch: Sequence[Finished]) -> None:
        for job, outcome in batch if self.pausing else ():
            if _pauses_task(outcome):
                self.pausing[self.runners[job.stream.task]] = monotonic()

    def lift_pauses(self, in_force: Container[Pause], as_of: float) -> None:
        """Jobs that were claimed ahead stay held until the database itself says that the pause is over."""
        for runner, written_at in list(self.pausing.items()):
            if written_at < as_of and Pause("task", runner.plan.name) not in in_force:
                del self.pausing[runner]

    def _next(self) -> Job | None:
        try:
            return self.waiting.popleft()
        except IndexError:
            return None

    def _wake_one(self) -> None:
        """Each slot wakes the next, so a batch of instant jobs doesn't wake a thousand."""
        if self._waking or not self.waiting:
            return
        while self._resting:
            if not (rest := self._resting.pop()).done():
                self._waking = True
                rest.set_result(None)
                return
        if len(self._tasks) < self._board.slots:
            self._waking = True
            self._tasks.append(None)
            self._group.start_soon(self._serve, len(self._tasks) - 1)

    async def _serve(self, slot: int) -> None:
        self._tasks[slot] = task = asyncio.current_task()
        assert task is not None
        self._waking = False
        while not self._closing:
            self.busy += 1
            job = self._next()
            self._wake_one()
            await self._work(slot, task, job)
            self.busy -= 1
            self._on_news()
            self._resting.append(rest := asyncio.get_running_loop().create_future())
            with suppress(asyncio.CancelledError):  # an earlier job kept hold of "its" task, and cancelled it
                await rest
            if not rest.cancelled():
                self._waking = False

    async def _work(self, slot: int, task: asyncio.Task[None], job: Job | None) -> None:
        stream = None
        while job and not self._closing:
            if job.stream is not stream:
                stream = job.stream
                runner, place = self.runners[stream.task], self.place(stream)
            if place is Place.THREAD:
                self._on_threads.add(slot)
                job = await anyio.to_thread.run_sync(
                    self._work_on_thread, slot, job, abandon_on_cancel=True, limiter=self._threads
                )
                self._on_threads.discard(slot)
                continue
            if place is Place.SOLO:
                await self._work_solo(slot, job, runner)
            elif started := self._begin(slot, job, runner):
                self._end(slot, job, runner, started, await in_fresh_context(runner.attempts.arun(job)))
            if task.cancelling():
                await self._absorb_cancellation(slot, task)
            job = self._next()

    async def _absorb_cancellation(self, slot: int, task: asyncio.Task[None]) -> None:
        """The job's cancellation must not fall on the slot's next job."""
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        while task.uncancel():
            pass
        self._cancelled.discard(slot)

    def _work_on_thread(self, slot: int, job: Job | None) -> Job | None:
        """Returns the first job that belongs elsewhere."""
        stream = None
        while job:
            if job.stream is not stream:
                stream = job.stream
                if self.place(stream) is not Place.THREAD:
                    break
                runner = self.runners[stream.task]
            if started := self._begin(slot, job, runner):
                self._end(slot, job, runner, started, Context().run(runner.attempts.run, job))
            job = self._next()
        return job

    async def _work_solo(self, slot: int, job: Job, runner: Runner) -> None:
        assert self._solos is not None
        async with self._solos.borrow(slot) as solo:
            if solo is None:
                self.finished.append((job, HANDED_BACK))
            elif started := self._begin(slot, job, runner):
                self._on_news()
                self._end(slot, job, runner, started, await solo.run(job))

    def _begin(self, slot: int, job: Job, runner: Runner) -> int:
        """Returns when the job started, or 0 if it may not."""
        now = monotonic_ns()
        allowed = self._board.begin(slot, job, now, now + runner.time_limit) and runner not in self.pausing
        if job.keys and (gate := runner.plan.limits.rate):
            allowed = allowed and now < self.start_by.get(job.claim, 0)
            self.begun.append((job, gate))
        if allowed and not job.expired:
            return now
        self._board.end(slot, job)
        self.finished.append((job, Cancelled(Ending.EXPIRED) if allowed else HANDED_BACK))
        return 0

    def _end(self, slot: int, job: Job, runner: Runner, started: int, outcome: Outcome) -> None:
        if type(outcome) is not Succeeded:
            if reason := self._board.stop_of(slot) or self._closing_reason():
                outcome = after_stop(job, reason, runner.plan.options, runner.plan.limits)
            elif _pauses_task(outcome):
                self.pausing[runner] = math.inf
        self._board.end(slot, job)
        self.finished.append((job, outcome))
        runner.quick = quick = monotonic_ns() - started < QUICK
        self.quick_ends += quick

    def _closing_reason(self) -> Stop | None:
        return Stop.SHUTDOWN if self._closing else None


def _pauses_task(outcome: Outcome) -> bool:
    return type(outcome) is Again and outcome.pause is not None and outcome.pause.kind == "task"
