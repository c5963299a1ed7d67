"""One event loop's worth of worker: a scout, a feeder, slots and a settler, wired together."""

from collections.abc import Sequence
from contextlib import suppress
from time import monotonic_ns

import anyio

from potatoq_sa.model.exceptions import PotatoqError
from potatoq_sa.model.outcomes import Stop, Succeeded
from potatoq_sa.model.workflow import is_awaited
from potatoq_sa.store.settling import Finished
from potatoq_sa.worker.board import DOZE, DOZE_AFTER, MODE, PULSE, SECOND, STOPS, Board, Mode
from potatoq_sa.worker.calls import Bell, Calls, keep_doing
from potatoq_sa.worker.consumer import Consumer
from potatoq_sa.worker.feeder import Feeder
from potatoq_sa.worker.lifetime import Lifetime
from potatoq_sa.worker.scout import Scout
from potatoq_sa.worker.settler import Settler
from potatoq_sa.worker.slots import Slots
from potatoq_sa.worker.solos import Solos
from potatoq_sa.worker.streams import Streams
lazy from potatoq_sa.api.app import Potatoq

_TICK = 0.1
_TALLY_SECONDS = 5.0
_LAST_WORDS = 0.5
_LAST_ACKNOWLEDGEMENTS = 5.0
_REPLY_PATIENCE = 45.0


class Process:
    """With no `solos` it is embedded in another program, and must not end that program's process."""

    def __init__(
        self, app: Potatoq, worker: int, queues: Sequence[str], board: Board, solos: Solos | None
    ) -> None:
        conf, plans = app.conf, app.tasks.plans()
        interval = conf.worker_poll_interval or app.database.dialect.poll_interval
        self._board = board
        self._progress = app.progress
        self._solos = solos
        self._roused = Bell()
        self._calls = Calls(app.database)
        self._lifetime = Lifetime(conf if solos else None)
        self._streams = Streams(app.name, plans, queues)
        self._slots = Slots(plans, board, solos, self._slots_changed)
        self._scout = Scout(
            app.name,
            self._calls,
            self._streams,
            interval,
            self._heard_news,
            brokered=bool(conf.broker),
        )
        self._consumer = (
            Consumer(app, worker, queues, board, self._calls, self._streams, self._scout)
            if conf.broker
            else None
        )
        self._settler = Settler(app, self._calls, self._slots, self._consumer, self._settled)
        self._feeder: Feeder = Feeder(
            worker,
            board,
            self._calls,
            self._streams,
            self._scout,
            self._slots,
            self._lifetime,
            conf.worker_max_solo_processes,
            self._consumer,
        )

    def _heard_news(self) -> None:
        self._slots.lift_pauses(self._streams.paused, self._scout.polled_at)
        self._feeder.bell.ring()

    def _slots_changed(self) -> None:
        self._feeder.bell.ring()
        self._settler.bell.ring()
        self._roused.ring()

    def _settled(self, batch: Sequence[Finished]) -> None:
        self._slots.note_pauses_written(batch)
        self._feeder.settled(batch)
        # A retry or a workflow's next step may be due at once.
        if any(job.meta or type(outcome) is not Succeeded for job, outcome in batch):
            self._scout.stir()
            if any(is_awaited(job.meta) for job, _ in batch):
                self._scout.expect_steps()

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._slots.run)
            group.start_soon(keep_doing, "Listening", self._scout.listen)
            group.start_soon(keep_doing, "Polling", self._scout.poll)
            group.start_soon(keep_doing, "Claiming", self._feeder.feed)
            group.start_soon(keep_doing, "Settling", self._settler.settle)
            group.start_soon(keep_doing, "Saving progress", self._settler.save_progress)
            group.start_soon(keep_doing, "Saving tallies", self._tally_regularly)
            if consumer := self._consumer:
                group.start_soon(keep_doing, "Watching the broker", consumer.watch)
                group.start_soon(keep_doing, "Acknowledging", consumer.acknowledge)
                group.start_soon(keep_doing, "Adopting", consumer.adopt_regularly)
            await self._watch()
            if consumer:
                with anyio.move_on_after(_LAST_ACKNOWLEDGEMENTS):
                    await consumer.finish()
            with anyio.move_on_after(_LAST_WORDS), suppress(PotatoqError):
                await self._tally()
            group.cancel_scope.cancel()
        if consumer:
            with anyio.move_on_after(_LAST_WORDS):
                await consumer.close()

    async def _watch(self) -> None:
        """Obey the board, until it is time to leave."""
        board, header, feeder = self._board, self._board.header, self._feeder
        stops_seen, busy_at = 0, monotonic_ns()
        while header[MODE] != Mode.ABANDON:
            header[PULSE] = monotonic_ns()
            board.stop_overdue()
            if header[STOPS] != stops_seen:
                stops_seen = header[STOPS]
                if self._slots.stop_as_asked() and self._solos:
                    return await self._abandon(Stop.NEIGHBOUR)
            if header[MODE] == Mode.DRAIN or self._lifetime.spent:
                feeder.stopped = True
                self._slots.hand_back()
                if not (feeder.held or feeder.claiming):
                    return None
            feeder.hand_back_stale()
            if feeder.held:
                busy_at = header[PULSE]
                self._slots_changed()
            if self._progress:
                self._settler.progress_bell.ring()
            if self._solos:
                self._solos.dismiss_idle()
            self._calls.database.hang_up(after=_REPLY_PATIENCE)
            if feeder.stopped or header[PULSE] - busy_at < DOZE_AFTER * SECOND:
                await anyio.sleep(_TICK / 10 if feeder.stopped and not self._slots.busy else _TICK)
            else:
                await self._roused.wait(DOZE)
        return await self._abandon(Stop.SHUTDOWN)

    async def _abandon(self, reason: Stop) -> None:
        """Settle what can be settled in a moment. The keeper takes back the rest once we are gone."""
        self._feeder.stopped = True
        self._slots.hand_back()
        self._board.stop_all(reason)
        self._slots.stop_as_asked()
        with anyio.move_on_after(_LAST_WORDS):
            if self._consumer:
                with suppress(PotatoqError):
                    await self._consumer.adopt_running(after=0.0)
            while self._feeder.held > self._slots.on_threads:
                self._slots_changed()
                await anyio.sleep(0.01)

    async def _tally_regularly(self) -> None:
        await anyio.sleep(_TALLY_SECONDS)
        await self._tally()

    async def _tally(self) -> None:
        lags, self._streams.lags = self._streams.lags, {}
        await self._settler.save_tallies(self._board.number, lags)
