"""One process's dealings with the broker. A message is acknowledged once its job has a row, or is done.

A job whose result is kept needs a row in the end, so it gets one as it arrives. The others run without,
and are adopted into the table if they do anything but succeed quickly. The store thus keeps every rule.
"""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import anyio
from sqlalchemy import Connection

from potatoq_sa import transports
from potatoq_sa.api.plan import Plan
from potatoq_sa.model import values
from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.exceptions import ConfigurationError, OperationalError
from potatoq_sa.model.job import Job, Stream
from potatoq_sa.model.outcomes import Stop, Succeeded
from potatoq_sa.store import adopting, settling
from potatoq_sa.store.settling import Death, Finished
from potatoq_sa.worker import logs
from potatoq_sa.worker.arrivals import Arrivals, Need
from potatoq_sa.worker.board import Board
from potatoq_sa.worker.calls import Bell, Calls
from potatoq_sa.worker.scout import Scout
from potatoq_sa.worker.streams import Inlet, Streams
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_LINGER = 2.0  # how long a job may run without a row
_WAIT = 0.5
_BUSY_WAIT = 0.05
_SET_ASIDE = 5.0


@dataclass(slots=True)
class Rowless:
    job: Job
    tag: Any
    since: float
    adopting: bool = False  # so it may have a row, even if no reply said so


def open_receiver(app: Potatoq, transport: transports.Transport) -> transports.Receiver:
    return transport.receiver(max(app.conf.worker_lost_after, 2.5 * _LINGER))


def queues_to_serve(
    receiver: transports.Receiver, plans: Mapping[str, Plan], chosen: Sequence[str]
) -> Collection[str]:
    if chosen:
        return set(chosen)
    found = {plan.stream.queue for plan in plans.values()}
    for name in receiver.queues():
        with suppress(ConfigurationError):  # anyone can write to the list
            found.add(values.queue("queue", name))
    return found


def log_warnings(app: Potatoq) -> None:
    """An unreachable broker doesn't stop a worker, which has the table to serve."""
    transport = transports.connect(app.conf.broker, app.name)
    try:
        for warning in transport.warnings():
            log.warning("%s", warning)
    except OperationalError as error:
        log.warning("Serving only the table for now. %s", error)
    finally:
        transport.close()


class Consumer:
    def __init__(
        self,
        app: Potatoq,
        worker: int,
        queues: Sequence[str],
        board: Board,
        calls: Calls,
        streams: Streams,
        scout: Scout,
    ) -> None:
        self.has_looked = False
        self.rowless: dict[int, Rowless] = {}
        self._app = app
        self._plans = app.tasks.plans()
        self._worker = worker
        self._queues = queues
        self._board = board
        self._calls = calls
        self._streams = streams
        self._scout = scout
        self._transport = transports.connect(app.conf.broker, app.name)
        self._receiver = open_receiver(app, self._transport)
        self._seqs = itertools.count(adopting.made_up_seq())
        self._refused: set[str] = set()
        self._sift_at = math.inf
        self._unwritten: dict[str, Arrivals] = {}
        self._owed: defaultdict[str, list[Any]] = defaultdict(list)
        self._owing = Bell()
        self._ran_dry = Bell()
        self._adoption = anyio.Lock(fast_acquire=True)  # or a job could get its row after its end
        self._acknowledging = anyio.Lock(fast_acquire=True)

    # Receiving

    async def watch(self) -> None:
        try:
            stocked = await self._calls.on_thread(self._look, _WAIT if self.has_looked else 0.0)
            for queue in stocked:
                self._streams.inlet(queue).expect(0.0)
        finally:
            self.has_looked = True
            self._scout.on_news()
        if stocked:
            await self._ran_dry.wait(_BUSY_WAIT)

    def _look(self, seconds: float) -> Collection[str]:
        served = queues_to_serve(self._receiver, self._plans, self._queues)
        queues = [queue for queue in served if not self._streams.is_queue_paused(queue)]
        if monotonic() >= self._sift_at:
            self._refused = set(filter(self._is_refused, queues))
            self._sift_at = monotonic() + _SET_ASIDE if self._refused else math.inf
        try:
            return self._receiver.wait([queue for queue in queues if queue not in self._refused], seconds)
        except OperationalError:
            self._sift_at = 0.0  # one queue may be to blame, and it must not hold up the others
            raise

    def _is_refused(self, queue: str) -> bool:
        self._receiver.queues()  # raises if the whole broker is down
        try:
            self._receiver.wait([queue], 0.0)
        except OperationalError as error:
            if queue not in self._refused:
                log.warning("The queue %r is served only from the table for now. %s", queue, error)
            return True
        return False

    async def take(self, inlet: Inlet, most: int, claimant: Claimant) -> list[Job]:
        queue = inlet.queue
        if queue not in self._unwritten:
            deliveries = await self._calls.on_thread(self._receiver.receive, queue, most)
            self._unwritten[queue] = Arrivals(self._app.name, queue, deliveries, self._need_of)
            if len(deliveries) == most:
                inlet.expect(0.0)
            else:
                self._ran_dry.ring()
        arrivals = self._unwritten[queue]
        jobs = await self._admit(inlet, arrivals, claimant) if arrivals.needs_store else []
        del self._unwritten[queue]
        self._owe(queue, [*arrivals.spent, *arrivals.tags.values()])
        for stream in arrivals.announced:
            if lead := self._streams.lead(stream):
                lead.expect(0.0)
        if len(jobs) < len(arrivals.spent):  # some are waiting in the table
            self._scout.stir()
        return jobs

    async def _admit(self, inlet: Inlet, arrivals: Arrivals, claimant: Claimant) -> list[Job]:
        try:
            claimed, rowless, deaths = await self._calls.autocommit(arrivals.admit, claimant, self._seqs)
        except Exception:
            inlet.expect(0.0)
            raise
        now = monotonic()
        self.rowless.update({job.seq: Rowless(job, arrivals.tags.pop(job.id), now) for job in rowless})
        if deaths:
            await self._calls.on_thread(logs.report_deaths, self._app, deaths)
        return claimed + rowless

    def _need_of(self, stream: Stream) -> Need:
        lead = self._streams.lead(stream)
        if lead is None or lead.intake_target or lead.plan.solo or self._streams.is_paused(lead):
            return Need.TABLE
        if lead.plan.options.transactional:  # only intake is proof against two deliveries at once
            return Need.TABLE
        return Need.NOTHING if lead.plan.options.ignore_result else Need.CLAIM

    # Ending

    async def settle(self, batch: Sequence[Finished]) -> list[Death]:
        if not self.rowless:
            return await self._calls.autocommit(settling.settle, batch)
        async with self._adoption:
            orphans, stored = [], []
            for job, outcome in batch:
                held = self.rowless.get(job.seq)
                if held is None or held.adopting or type(outcome) is not Succeeded:
                    stored.append((job, outcome))
                    orphans += [job] if held else []
            deaths = await self._calls.transaction(self._adopt_and_settle, orphans, stored) if stored else []
            self._release([job for job, _ in batch])
            return deaths

    def _adopt_and_settle(
        self, connection: Connection, orphans: Sequence[Job], finished: Sequence[Finished]
    ) -> list[Death]:
        adopting.adopt(connection, self._worker, orphans)
        return settling.settle(connection, finished)

    async def adopt_regularly(self) -> None:
        await anyio.sleep(_LINGER / 8)
        await self.adopt_running(_LINGER)

    async def adopt_running(self, after: float) -> None:
        """With a row, a job is safe from the broker's timeouts, and can be watched and stopped."""
        async with self._adoption:
            old = monotonic() - after
            running = self._board.running() if self.rowless else []
            lingering = {e: held for e in running if (held := self.rowless.get(e.seq)) and held.since <= old}
            if not lingering:
                return
            for held in lingering.values():
                held.adopting = True
            jobs = [held.job for held in lingering.values()]
            await self._calls.transaction(adopting.adopt, self._worker, jobs)
            terminated = await self._calls.autocommit(adopting.terminated_unseen, [job.id for job in jobs])
            self._release(jobs)
        for entry, held in lingering.items():
            if held.job.id in terminated:
                self._board.stop(entry, Stop.REVOKED)

    def _release(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if held := self.rowless.pop(job.seq, None):
                self._owed[job.stream.queue].append(held.tag)
        self._owing.ring()

    def _owe(self, queue: str, tags: Sequence[Any]) -> None:
        if tags:
            self._owed[queue] += tags
            self._owing.ring()

    async def acknowledge(self) -> None:
        if not self._owed:
            await self._owing.wait()
        await self._pay()

    async def _pay(self) -> None:
        async with self._acknowledging:
            for queue in list(self._owed):
                tags = self._owed.pop(queue)
                try:
                    await self._calls.on_thread(self._receiver.acknowledge, queue, tags)
                except Exception:
                    self._owed[queue] += tags
                    raise

    async def finish(self) -> None:
        """Whatever stays unacknowledged is delivered again."""
        with suppress(OperationalError):
            await self._pay()

    async def close(self) -> None:
        await self._calls.on_thread(self._receiver.close)
        self._transport.close()
