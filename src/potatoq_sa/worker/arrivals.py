"""Sorts one batch of a broker's messages by what each needs, and writes the rows that must come first."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

from sqlalchemy import Connection

from potatoq_sa.model import message
from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.exceptions import MalformedPayload
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, Route, Stream, new_id
from potatoq_sa.model.outcomes import Dead
from potatoq_sa.store import adopting, settling
from potatoq_sa.store.settling import Death, Finished
from potatoq_sa.transports import Delivery


class Need(Enum):
    NOTHING = auto()  # it runs now, and a quick success leaves no trace
    CLAIM = auto()  # it runs now, with a row
    TABLE = auto()  # it waits there: this process can't run it, or not yet


class Arrivals:
    def __init__(
        self, app: str, queue: str, deliveries: Sequence[Delivery], need_of: Callable[[Stream], Need]
    ) -> None:
        self.tags: dict[str, Any] = {}  # of the rowless jobs, by id
        self.spent: list[Any] = []  # the tags to acknowledge once the rows are written
        self.announced: set[Stream] = set()
        self._rowless: list[Job] = []
        self._claimed: list[Job] = []
        self._parked: list[Job] = []
        self._malformed: list[Finished] = []
        self._ids: set[str] = set()

        @cache
        def look_up(task: str) -> tuple[Stream, Need]:
            stream = Stream(app, queue, task, Route.PLAIN, 0)
            return stream, need_of(stream)

        for tag, body, again in deliveries:
            try:
                found, payload, meta = message.read(body)
            except MalformedPayload as error:
                self._bury(look_up(message.MALFORMED_TASK)[0], body, error)
                self.spent.append(tag)
                continue
            stream, need = look_up(found.task)
            if found.stored:
                self.announced.add(stream)
            elif (id := found.id or new_id()) not in self._ids:
                self._ids.add(id)
                job = Job(0, id, payload, stream, 0, meta=meta)
                # A message that comes again may have killed its last worker, and only a row counts crashes.
                if need is Need.NOTHING and not again:
                    self._rowless.append(job)
                    self.tags[id] = tag
                    continue
                (self._parked if need is Need.TABLE else self._claimed).append(job)
            self.spent.append(tag)

    def _bury(self, stream: Stream, body: bytes, error: MalformedPayload) -> None:
        job = Job(0, new_id(), message.as_text(body), stream, 0)
        self._malformed.append((job, Dead(Failure.of(error.with_traceback(None)))))
        self._ids.add(job.id)

    @property
    def needs_store(self) -> bool:
        return bool(self._ids)

    def admit(
        self, connection: Connection, claimant: Claimant, seqs: Iterator[int]
    ) -> tuple[list[Job], list[Job], list[Death]]:
        """Returns the jobs to run with a row, those to run without, and the deaths. It is safe to repeat."""
        for job in (*self._rowless, *self._claimed, *(job for job, _ in self._malformed)):
            job.claim = claimant.claim
        rowless = adopting.unknown(connection, self._rowless)  # neither repeated nor revoked
        for job in rowless:
            job.seq = next(seqs)
        claimed = adopting.insert_claimed(connection, claimant, self._claimed)
        adopting.insert_ready(connection, self._parked)
        if not adopting.insert_claimed(connection, claimant, [job for job, _ in self._malformed]):
            return claimed, rowless, []
        return claimed, rowless, settling.settle(connection, self._malformed)
