"""Claims jobs for one process: as many as it has free slots, and more only while jobs prove quick."""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from time import monotonic, monotonic_ns

from potatoq_sa.model.claims import Claimant, Order
from potatoq_sa.model.job import Job, Stream
from potatoq_sa.model.limits import START_GRACE
from potatoq_sa.store import claiming, intake, keyed
from potatoq_sa.store.settling import Finished
from potatoq_sa.worker.board import (
    CLAIM_BITS,
    FETCHING,
    IDLE,
    LAST_CLAIM,
    LEASE,
    MAX_AHEAD,
    MODE,
    SECOND,
    Board,
)
from potatoq_sa.worker.calls import Bell, Calls
from potatoq_sa.worker.consumer import Consumer
from potatoq_sa.worker.lifetime import Lifetime
from potatoq_sa.worker.scout import Scout
from potatoq_sa.worker.slots import QUICK, Place, Slots
from potatoq_sa.worker.streams import Inlet, Lead, Source, Streams

_WINDOW = QUICK / SECOND
_HAND_BACK_AFTER = 0.25


class Feeder:
    def __init__(
        self,
        worker: int,
        board: Board,
        calls: Calls,
        streams: Streams,
        scout: Scout,
        slots: Slots,
        lifetime: Lifetime,
        max_solos: int,
        consumer: Consumer | None,
    ) -> None:
        self.bell = Bell()
        self.held = 0  # claimed and not yet settled
        self.stopped = False
        self._worker = worker
        self._board = board
        self._calls = calls
        self._streams = streams
        self._scout = scout
        self._slots = slots
        self._lifetime = lifetime
        self._max_solos = max_solos
        self._consumer = consumer
        self._claims = itertools.count((board.number << CLAIM_BITS) + 1)
        self._claimed_at: dict[int, float] = {}
        self._slow: dict[tuple[int, int], Place] = {}  # held jobs that each needed a free slot
        self._windows = [(0.0, 0), (0.0, 0)]  # the time and the count of quick ends, as each began
        self._heavy = False

    @property
    def claiming(self) -> bool:
        return bool(self._board.header[FETCHING])

    async def feed(self) -> None:
        header = self._board.header
        due, later = self._streams.due()
        if self.stopped or header[MODE] or header[LEASE] < monotonic_ns():
            return await self.bell.wait(0.05)
        # Priorities and pauses hold only once both the table and the broker have been looked at.
        if not self._scout.surveys or (self._consumer and not self._consumer.has_looked):
            return await self.bell.wait(0.05)
        inlets = self._streams.due_inlets()
        stamping = [lead for lead in due if lead.intake_target]
        sizes = self._share([*(lead for lead in due if not lead.intake_target), *inlets])
        header[IDLE] = not (due or inlets or self.held)
        if not (sizes or stamping):
            return await self.bell.wait(later)
        for source in [*sizes, *stamping]:
            source.due_at = math.inf  # before the claim, so that news which arrives during it isn't lost
        self._scout.stay_alert()
        leads = {lead: size for lead, size in sizes.items() if isinstance(lead, Lead)}
        if plain := {lead: size for lead, size in leads.items() if not lead.stream.route.keyed}:
            await self._claim_plain(plain)
        for lead in leads:
            if lead not in plain:
                await self._claim_keyed(lead, sizes[lead])
        for inlet in inlets:
            if inlet in sizes:
                await self._receive(inlet, sizes[inlet])
        for lead in stamping:
            await self._stamp(lead)
        return None

    def _ahead(self) -> int:
        """As many as have just ended quickly: about what will start within the next window."""
        now, ends = monotonic(), self._slots.quick_ends
        latest = self._windows[1]
        if now - latest[0] > _WINDOW:
            # After a lull, old ends prove nothing.
            self._windows = [latest if now - latest[0] < 4 * _WINDOW else (now, ends), (now, ends)]
        return min(ends - self._windows[0][1], MAX_AHEAD)

    def _is_quick(self, source: Source) -> bool:
        if isinstance(source, Inlet):
            return bool(source.recent) and all(map(self._runs_quickly, source.recent))
        return self._runs_quickly(source.stream)

    def _runs_quickly(self, stream: Stream) -> bool:
        shared = self._slots.place(stream) is not Place.SOLO
        return shared and not stream.route.keyed and self._slots.runners[stream.task].quick

    def _share(self, leads: Sequence[Source]) -> dict[Source, int]:
        slots, waiting = self._slots, len(self._slots.waiting)
        ahead = 0 if self._heavy and waiting else self._ahead()
        free = self._board.slots - slots.busy - waiting
        if not leads or (free <= 0 and free + ahead < ahead / 2):  # too few to be worth a round trip
            return {}
        # Slots that are busy with quick jobs are as good as free.
        slow_room = max(free, self._board.slots - len(self._slow) if ahead else 0)
        solo_room = self._max_solos - sum(place is Place.SOLO for place in self._slow.values())

        def grant(lead: Source, size: int, *, take: bool = True) -> int:
            nonlocal slow_room, solo_room
            if self._is_quick(lead):
                return size
            solo = isinstance(lead, Lead) and slots.place(lead.stream) is Place.SOLO
            size = max(0, min(size, slow_room, solo_room if solo else size))
            slow_room -= size * take
            solo_room -= size * take * solo
            return size

        room = min(
            free + ahead, MAX_AHEAD, self._board.capacity - self.held, self._lifetime.jobs_left - self.held
        )
        eligible = [lead for lead in leads if grant(lead, 1, take=False)]
        return self._streams.share(eligible, room, grant, self._is_quick) if room > 0 else {}

    def _next_claim(self) -> Claimant:
        claim = next(self._claims)
        self._board.header[LAST_CLAIM] = self._board.header[FETCHING] = claim
        return Claimant(self._worker, claim)

    async def _claim_plain(self, sizes: dict[Lead, int]) -> None:
        orders = {lead: Order(lead.stream, size, lead.cursor) for lead, size in sizes.items()}
        quick_leads = set(filter(self._is_quick, orders))
        try:
            receipt = await self._calls.autocommit(claiming.claim, self._next_claim(), [*orders.values()])
        finally:
            # If the reply was lost, the keeper finds the jobs and hands them back.
            self._board.header[FETCHING] = 0
        self._heavy = receipt.cut_short
        quick: list[Job] = []
        slow: list[Job] = []
        for lead, order in orders.items():
            jobs, reached = receipt.deliveries.get(lead.stream, ([], order.start))
            self._streams.advance(lead, order.start, reached)
            if len(jobs) == order.size or receipt.cut_short:
                lead.expect(0.0)
            elif jobs:
                self._scout.stir()
            (quick if lead in quick_leads else slow).extend(jobs)
        self._offer(quick, slow)

    async def _claim_keyed(self, lead: Lead, size: int) -> None:
        claimant, limits = self._next_claim(), lead.plan.limits
        start_by = monotonic_ns() + int(START_GRACE * SECOND)
        try:
            turn = await self._calls.transaction(
                keyed.claim, claimant, lead.stream, limits, size, lead.last_lane
            )
        finally:
            self._board.header[FETCHING] = 0
        wrapped = turn.last_lane <= lead.last_lane
        lead.last_lane = turn.last_lane
        lead.laps = 0 if turn.progressed else lead.laps + wrapped
        if turn.progressed:
            lead.unblock()
            self._scout.stir()
        elif turn.saw_all or lead.laps > 1:
            lead.laps = 0
            lead.block(turn.reopens_in)
        else:
            lead.expect(monotonic() + 0.005)  # more lanes to look at, at a pace that leaves others room
        if turn.jobs and limits.rate:
            self._slots.start_by[claimant.claim] = start_by
        self._offer([], turn.jobs)

    async def _receive(self, inlet: Inlet, size: int) -> None:
        assert self._consumer is not None
        try:
            jobs = await self._consumer.take(inlet, size, self._next_claim())
        finally:
            self._board.header[FETCHING] = 0
        streams = {job.stream for job in jobs}
        self._streams.took_from(inlet, streams)
        if slow := {stream for stream in streams if not self._runs_quickly(stream)}:
            self._offer([j for j in jobs if j.stream not in slow], [j for j in jobs if j.stream in slow])
        else:
            self._offer(jobs, [])

    async def _stamp(self, lead: Lead) -> None:
        assert lead.intake_target is not None
        target, plan = lead.intake_target, lead.plan
        if await self._calls.transaction(
            intake.stamp, lead.stream, target, plan.keys_of, plan.limits.debounce
        ):
            lead.expect(0.0)
            if stamped := self._streams.lead(target):
                stamped.unblock()
            self._scout.stir()

    def _offer(self, quick: list[Job], slow: list[Job]) -> None:
        self._slow.update({(job.seq, job.claim): self._slots.place(job.stream) for job in slow})
        for jobs in filter(None, (quick, slow)):
            jobs.sort(key=attrgetter("seq"))
            self.held += len(jobs)
            self._claimed_at[jobs[0].claim] = monotonic()
            self._slots.offer(jobs, first=jobs is slow)

    def hand_back_stale(self) -> None:
        """No job may wait here behind a slow one while another worker could run it."""
        old = monotonic() - _HAND_BACK_AFTER
        if stale := [claim for claim, moment in self._claimed_at.items() if moment < old]:
            waiting = self._slots.waiting.copy()
            if waiting and min(job.claim for job in waiting) <= stale[-1]:
                self._slots.hand_back()
            for claim in stale:
                del self._claimed_at[claim]
        now = monotonic_ns()
        for claim in [claim for claim, start_by in self._slots.start_by.items() if start_by < now]:
            del self._slots.start_by[claim]

    def settled(self, batch: Sequence[Finished]) -> None:
        self.held -= len(batch)
        self._lifetime.count(len(batch))
        if self._slow:
            for job, _ in batch:
                self._slow.pop((job.seq, job.claim), None)
            if any(job.keys for job, _ in batch):
                self._streams.unblock_keyed()
        self.bell.ring()
