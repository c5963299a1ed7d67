"""Writes one process's outcomes in batches. A batch is kept and tried again until the database has it."""

import math
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence

import anyio

from potatoq_sa.model.outcomes import Again, Dead, Succeeded
from potatoq_sa.store import rates, reporting, settling
from potatoq_sa.store.reporting import Tally
from potatoq_sa.store.settling import Finished
from potatoq_sa.worker import logs
from potatoq_sa.worker.calls import Bell, Calls
from potatoq_sa.worker.consumer import Consumer
from potatoq_sa.worker.slots import Slots
lazy from potatoq_sa.api.app import Potatoq

_BUSY_TICK = 0.01
_PROGRESS_SECONDS = 0.2
_MAX_RESULT_BYTES = 32 * 2**20


class Settler:
    def __init__(
        self,
        app: Potatoq,
        calls: Calls,
        slots: Slots,
        consumer: Consumer | None,
        on_settled: Callable[[Sequence[Finished]], None],
    ) -> None:
        self.bell = Bell()
        self.progress_bell = Bell()
        self._app = app
        self._calls = calls
        self._slots = slots
        self._consumer = consumer
        self._on_settled = on_settled
        self._batch: list[Finished] = []
        self._succeeded: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    async def settle(self) -> None:
        slots = self._slots
        # Slots ring only when they run out of jobs, so while some are waiting this looks by itself.
        busy = bool(slots.waiting)
        if not (self._batch or slots.finished or slots.begun):
            return await self.bell.wait(_BUSY_TICK if busy else math.inf)
        if slots.begun:
            # If this is lost, the starts only count for longer than they need.
            await self._calls.transaction(rates.confirm, _take(slots.begun))
        if batch := self._batch or self._next_batch():
            self._batch = batch
            if self._consumer:
                deaths = await self._consumer.settle(batch)
            else:
                deaths = await self._calls.autocommit(settling.settle, batch)
            self._batch = []
            try:
                if deaths:
                    await self._calls.on_thread(logs.report_deaths, self._app, deaths)
                logs.report_outcomes(self._app, batch)
                self._count(batch)
            finally:
                self._on_settled(batch)
        return None

    def _next_batch(self) -> list[Finished]:
        batch = _take(self._slots.finished)
        room = _MAX_RESULT_BYTES
        for place, (_, outcome) in enumerate(batch):
            if type(outcome) is Succeeded and outcome.result and (room := room - len(outcome.result)) < 0:
                self._slots.finished.extendleft(reversed(batch[place + 1 :]))
                return batch[: place + 1]
        return batch

    def _count(self, batch: Sequence[Finished]) -> None:
        self._succeeded.update([job.stream.queue for job, outcome in batch if type(outcome) is Succeeded])
        self._failed.update(
            job.stream.queue
            for job, outcome in batch
            if isinstance(outcome, Again | Dead) and outcome.failure
        )

    async def save_progress(self) -> None:
        await self.progress_bell.wait()
        latest = self._app.progress
        rowless = self._consumer.rowless if self._consumer else {}  # theirs waits until they have a row
        if updates := [
            update for seq in list(latest) if seq not in rowless and (update := latest.pop(seq, None))
        ]:
            try:
                await self._calls.transaction(reporting.save_progress, updates)
            except Exception:
                for update in updates:
                    latest.setdefault(update.seq, update)
                raise
            await anyio.sleep(_PROGRESS_SECONDS)

    async def save_tallies(self, process: int, lags: Mapping[str, float]) -> None:
        succeeded, failed = self._succeeded, self._failed
        self._succeeded, self._failed = Counter(), Counter()
        queues = {*succeeded, *failed, *lags}
        if tallies := {queue: Tally(succeeded[queue], failed[queue], lags.get(queue, 0)) for queue in queues}:
            await self._calls.transaction(reporting.add_tallies, self._app.name, process, tallies)


def _take[T](line: deque[T]) -> list[T]:
    """Threads may be adding to it."""
    return [line.popleft() for _ in range(len(line))]
