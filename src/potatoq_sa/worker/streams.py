"""What one process knows about the streams of ready jobs, and which it should claim from next. No I/O.

Queues take turns. Within a queue, a higher priority goes first, and then the task with the oldest job.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from potatoq_sa.api.plan import Plan
from potatoq_sa.model.claims import Head, Position
from potatoq_sa.model.job import Route, Stream
from potatoq_sa.model.outcomes import Pause

_BEGINNING = Position(datetime.fromtimestamp(0, UTC), 0)
_LATE_COMMITS = timedelta(seconds=0.25)
_FORGET_AFTER = 300.0
_LONGEST_BLOCK = 0.25
_QUICK_QUEUES_AT_ONCE = 10


class Source:
    """Somewhere to get jobs from."""

    def __init__(self, stream: Stream, queue: str) -> None:
        self.stream = stream
        self.queue = queue
        self.front = _BEGINNING  # near its oldest job
        self.due_at = math.inf  # when a claim is next worth making
        self.blocked_until = 0.0

    def expect(self, moment: float) -> None:
        self.due_at = min(self.due_at, max(moment, self.blocked_until))


class Inlet(Source):
    """One queue of the broker. It competes with the table's streams, at priority 0."""

    def __init__(self, app: str, queue: str) -> None:
        super().__init__(Stream(app, queue, "", Route.PLAIN, 0), queue)
        self.recent: set[Stream] = set()  # of its last batch, which is the best guess at its next


class Lead(Source):
    """One stream. A claim begins at its cursor, so that it never wades through rows already claimed."""

    def __init__(self, stream: Stream, plan: Plan) -> None:
        self.plan = plan
        self.intake_target = plan.intake_target(stream)
        super().__init__(stream, (self.intake_target or stream).queue)
        self.cursor = _BEGINNING
        self.seen_at = 0.0
        self.last_lane = ""
        self.laps = 0  # round its lanes, without finding one open
        self._block = 0.0

    def block(self, reopens_in: float) -> None:
        """Its limits are full. Look again when one opens, and until then less and less often."""
        self._block = min(max(2 * self._block, 0.005), _LONGEST_BLOCK)
        self.blocked_until = time.monotonic() + min(self._block, reopens_in)
        self.expect(time.monotonic() + reopens_in)

    def unblock(self) -> None:
        self._block = self.blocked_until = 0.0
        self.expect(0.0)


class Streams:
    def __init__(self, app: str, plans: Mapping[str, Plan], queues: Sequence[str]) -> None:
        self._app = app
        self._plans = plans
        self._queues = queues
        self._leads: dict[Stream, Lead] = {}
        self._inlets: dict[str, Inlet] = {}
        self._served: dict[str, float] = {}
        self._clock = (datetime.now(UTC), time.monotonic())
        self.paused: Mapping[Pause, float] = {}
        self.lags: dict[str, float] = {}  # the longest seen in each queue, since they were last saved

    def lead(self, stream: Stream) -> Lead | None:
        """None for a stream that is not ours to run."""
        lead = self._leads.get(stream)
        if lead is None and stream.app in (self._app, "") and (plan := self._plans.get(stream.task)):
            lead = Lead(stream, plan)
            if self._queues and lead.queue not in self._queues:
                return None
            self._leads[stream] = lead
        if lead:
            lead.seen_at = time.monotonic()
        return lead

    def inlet(self, queue: str) -> Inlet:
        if queue not in self._inlets:
            self._inlets[queue] = Inlet(self._app, queue)
        return self._inlets[queue]

    def due_inlets(self) -> list[Inlet]:
        return [e for e in self._inlets.values() if e.due_at < math.inf and not self.is_queue_paused(e.queue)]

    def took_from(self, inlet: Inlet, streams: set[Stream]) -> None:
        """Rows that are older than this moment get their turn first."""
        inlet.front = Position(self._database_time(), 0)
        inlet.recent = streams or inlet.recent

    def learn(self, heads: Iterable[Head]) -> None:
        now = time.monotonic()
        for stream, position, wait in heads:
            self._clock = (position.run_at - timedelta(seconds=wait), now)
            if lead := self.lead(stream):
                # The head lies behind the cursor after a late commit, a retry or a rescue.
                fresh = lead.cursor is _BEGINNING
                lead.cursor = self._lagging(position) if fresh else min(lead.cursor, position)
                lead.front = position
                if -wait > self.lags.get(lead.queue, 0.0):
                    self.lags[lead.queue] = -wait
                lead.expect(now if lead.intake_target else now + wait)
        for stream in [s for s, lead in self._leads.items() if now - lead.seen_at > _FORGET_AFTER]:
            del self._leads[stream]

    def expect_all(self) -> None:
        for lead in self._leads.values():
            lead.expect(0.0)

    def unblock_keyed(self) -> None:
        for lead in self._leads.values():
            if lead.stream.route.keyed:
                lead.unblock()

    def advance(self, lead: Lead, start: Position, reached: Position) -> None:
        lead.front = reached
        lead.seen_at = time.monotonic()
        if lead.cursor is start:  # or else a survey has moved it back meanwhile
            lead.cursor = max(start, self._lagging(reached))

    def _lagging(self, position: Position) -> Position:
        """Concurrent producers commit a little out of order, so a cursor stays behind the present."""
        return min(position, Position(self._database_time() - _LATE_COMMITS, 0))

    def _database_time(self) -> datetime:
        database_time, then = self._clock
        return database_time + timedelta(seconds=time.monotonic() - then)

    def is_queue_paused(self, queue: str) -> bool:
        return Pause("queue", queue) in self.paused

    def is_paused(self, lead: Lead) -> bool:
        names = (Pause("queue", lead.queue), Pause("task", lead.stream.task), Pause("task", lead.plan.name))
        return bool(self.paused) and any(name in self.paused for name in names)

    def due(self) -> tuple[list[Lead], float]:
        """The leads that are worth a claim now, and the seconds until the next one is."""
        now = time.monotonic()
        leads = [lead for lead in self._leads.values() if lead.due_at < math.inf and not self.is_paused(lead)]
        later = min((lead.due_at - now for lead in leads if lead.due_at > now), default=math.inf)
        return [lead for lead in leads if lead.due_at <= now], later

    def share(
        self,
        leads: Sequence[Source],
        room: int,
        grant: Callable[[Source, int], int],
        is_quick: Callable[[Source], bool],
    ) -> dict[Source, int]:
        """Share out `room`. `grant` may give a lead less than its share.

        Queues of quick jobs go a few at a time: their turn comes soon, and each may cost a statement.
        """
        queues = defaultdict(list)
        for lead in leads:
            queues[lead.queue].append(lead)
        sizes = {}
        turns = sorted(queues, key=lambda queue: self._served.get(queue, 0.0))
        quick = [queue for queue in turns if all(map(is_quick, queues[queue]))]
        if later := set(quick[_QUICK_QUEUES_AT_ONCE:]):
            turns = [queue for queue in turns if queue not in later]
        for turn, queue in enumerate(turns):
            share = math.ceil(room / (len(turns) - turn))
            top = max(lead.stream.priority for lead in queues[queue])
            peers = sorted((e for e in queues[queue] if e.stream.priority == top), key=lambda e: e.front)
            for place, lead in enumerate(peers):
                if size := grant(lead, math.ceil(share / (len(peers) - place))):
                    sizes[lead] = size
                    share -= size
                    room -= size
                    self._served[queue] = time.monotonic()
        return sizes
