"""The dialect seam, with the statements that any database understands. Each dialect overrides a few."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Float,
    bindparam,
    create_engine,
    delete,
    func,
    insert,
    literal,
    select,
    tuple_,
    update,
)
from sqlalchemy.exc import DBAPIError

from potatoq_sa.model.claims import MAX_CLAIM_BYTES, Claimant, Delivery, Head, Order, Position, Receipt
from potatoq_sa.model.job import Ending, Job, NewJob, State, Stream
from potatoq_sa.store.clock import Instant, from_now, now
from potatoq_sa.store.rows import JOB_COLUMNS, STREAM_COLUMNS, Row, insert_values, job_from, stream_from
from potatoq_sa.store.tables import history, in_state, jobs, ready_in

UNBEGUN = "potatoq_unbegun"
"""Set in `Connection.info` while one of our own connections is outside a transaction."""

COPIED_TO_HISTORY = tuple(name for name in history.c.keys() if name not in ("finished_at", "state"))  # noqa: SIM118

_INSERT = insert(jobs).values(
    # Never earlier than now: a job in the past would lie behind the workers' cursors.
    run_at=func.coalesce(
        select(bindparam("due_at", type_=Instant))
        .where(bindparam("due_at", type_=Instant) > now())
        .scalar_subquery(),
        from_now(bindparam("due_in", type_=Float)),
    ),
    expires_at=func.coalesce(
        bindparam("expiry_at", type_=Instant), from_now(bindparam("expiry_in", type_=Float))
    ),
)


class Listener(Protocol):
    """A connection on which the database says that there is work."""

    def fileno(self) -> int: ...

    def read(self) -> list[Stream | None]:
        """What has arrived, without blocking: a stream with new jobs, or None for any other change."""

    def close(self) -> None: ...


class Dialect(ABC):
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()  # other names that a URL may give it
    drivers: ClassVar[tuple[str, str]]  # sync and async
    single_writer: ClassVar[bool] = False
    poll_interval: ClassVar[float]

    def __init__(self, schema: str | None) -> None:
        self.schema = schema

    # Connections

    @abstractmethod
    def create_engine(self, url: URL, model: Engine | None) -> Engine:
        """Our own pool, in the driver's autocommit mode. It connects as `model` does, if there is one."""

    def application_engine(self, url: URL, *, asynchronous: bool) -> Any:
        """An ordinary engine, for transactional tasks in a program that has bound none."""
        from sqlalchemy.ext.asyncio import create_async_engine

        create = create_async_engine if asynchronous else create_engine
        # No overflow, which would connect anew for most jobs.
        pool = {"pool_size": 15, "max_overflow": 0, "pool_pre_ping": True}
        return create(url.set(drivername=f"{self.name}+{self.drivers[asynchronous]}"), **pool)

    @abstractmethod
    def identity(self, connection: Connection) -> object:
        """Equal for two connections, of any driver, exactly when they reach the same database."""

    @abstractmethod
    def is_missing_table(self, error: DBAPIError) -> bool: ...

    @abstractmethod
    def is_conflict(self, error: DBAPIError) -> bool:
        """Whether the transaction lost to another, and may simply be run again."""

    def prepare(self, connection: Connection) -> None:  # noqa: B027
        """Make one of our connections fit for use, as it leaves the pool."""

    def socket_of(self, connection: Connection) -> int | None:
        return None

    def listen(self, engine: Engine) -> Listener | None:
        return None

    # Transactions

    def begin(self, connection: Connection) -> None:
        """Open a transaction, unless one is open or the connection is borrowed."""
        if connection.info.pop(UNBEGUN, False):
            self._begin(connection)

    @abstractmethod
    def _begin(self, connection: Connection) -> None: ...

    @abstractmethod
    def lock(self, connection: Connection, name: str, *, wait: bool = True) -> bool:
        """Take a lock that lasts until the transaction ends."""

    def tag(self, connection: Connection, job: Job) -> None:  # noqa: B027
        """Mark this transaction as the job's, so that `end_transactions` can find it."""

    def end_transactions(self, connection: Connection, lost: Iterable[Job]) -> None:  # noqa: B027
        """Roll back what these attempts have open, to free their locks."""

    def wake(self, connection: Connection, streams: Collection[Stream] | None = None) -> None:  # noqa: B027
        """Tell workers, at COMMIT, that these streams have jobs; with none, that something else changed."""

    # Jobs

    def among(self, column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
        """`IN`, for any number of values."""
        return column.in_(values)

    def committed(self, connection: Connection, these: ColumnElement[bool]) -> ColumnElement[bool]:
        """The condition, for locking jobs without waiting for one that is still being enqueued.

        Of a great many, it may match only some.
        """
        return these

    def verbatim(self, text: str) -> ColumnElement[str] | str:
        """Text to write on the application's connection, whatever its character set."""
        return text

    def max_text_bytes(self, connection: Connection) -> int | None:
        """The longest text that one statement is sure to carry, if the server sets a limit."""
        return None

    def insert(self, connection: Connection, new: Sequence[NewJob], *, wake: bool) -> None:
        if len(new) > 1:
            self.begin(connection)
        connection.execute(_INSERT, [insert_values(job) for job in new])

    def heads(self, connection: Connection, apps: Sequence[str]) -> list[Head]:
        """The first job of every stream, by one index probe each."""
        found = []
        for app in apps:
            query = (
                select(*STREAM_COLUMNS, jobs.c.run_at, jobs.c.seq, now().label("now"))
                .where(in_state(State.READY), jobs.c.app == app)
                .order_by(*STREAM_COLUMNS, jobs.c.run_at, jobs.c.seq)
                .limit(1)
            )
            row = connection.execute(query).first()
            while row:
                wait = (row.run_at - row.now).total_seconds()
                found.append(Head(stream_from(row), Position(row.run_at, row.seq), wait))
                # With `>`, SQLite would walk through the whole stream that it is meant to skip.
                later = tuple_(*STREAM_COLUMNS[1:]) >= (row.queue, row.task, row.route, row.priority + 1)
                row = connection.execute(query.where(later)).first()
        return found

    def claim(self, connection: Connection, claimant: Claimant, orders: Sequence[Order]) -> Receipt:
        self.begin(connection)
        deliveries = {}
        room = MAX_CLAIM_BYTES
        for order in orders:
            taken, reached, size = self._lock_next(connection, order, room)
            if taken:
                self.take(connection, claimant, taken)
                deliveries[order.stream] = Delivery(taken, reached)
            if (room := room - size) <= 0:
                break
        return Receipt(deliveries, cut_short=room <= 0)

    def _lock_next(self, connection: Connection, order: Order, room: int) -> tuple[list[Job], Position, int]:
        """The order's jobs until they fill `room`, the place of the last, and their size."""
        stream, count, reached = order
        query = (
            select(*JOB_COLUMNS, jobs.c.run_at)
            .where(ready_in(stream), jobs.c.run_at.between(reached.run_at, now()))
            .order_by(jobs.c.run_at, jobs.c.seq)
            .limit(count)
            .with_for_update(skip_locked=True)
        )
        taken, size = [], 0
        with connection.execute(query) as rows:
            for row in rows:
                taken.append(job := job_from(row, stream))
                size += len(job.payload) + len(job.input or "")
                if size >= room:
                    break
        return taken, Position(row.run_at, row.seq) if taken else reached, size

    def take(self, connection: Connection, claimant: Claimant, locked: Sequence[Job]) -> None:
        """Claim rows that this transaction has already locked."""
        connection.execute(
            update(jobs)
            .where(self.among(jobs.c.seq, [job.seq for job in locked]))
            .values(state=State.RUNNING.value, started_at=now(), **claimant._asdict())
        )
        for job in locked:
            job.claim = claimant.claim

    def lanes(self, connection: Connection, stream: Stream, after: str, limit: int) -> list[str]:
        """The next lanes that have a due job, by one index probe each."""
        query = (
            select(jobs.c.lane)
            .where(ready_in(stream), jobs.c.lane > bindparam("after"), jobs.c.run_at <= now())
            .order_by(jobs.c.lane)
            .limit(1)
        )
        found: list[str] = []
        while len(found) < limit and (lane := connection.scalar(query, {"after": after})):
            found.append(after := lane)
        return found

    def lane_fronts(self, connection: Connection, stream: Stream, sizes: Mapping[str, int]) -> list[Row]:
        """Lock the first due jobs of each lane, and return their `JOB_COLUMNS`."""
        query = (
            select(*JOB_COLUMNS)
            .where(ready_in(stream), jobs.c.lane == bindparam("lane"), jobs.c.run_at <= now())
            .order_by(jobs.c.run_at, jobs.c.seq)
            .limit(bindparam("size"))
            .with_for_update(skip_locked=True)
        )
        return [
            row
            for lane, size in sizes.items()
            for row in connection.execute(query, {"lane": lane, "size": size})
        ]

    def remove(
        self,
        connection: Connection,
        leaving: Sequence[Job],
        ending: Ending | None,
        results: Mapping[int, str],
    ) -> Collection[int]:
        """Move jobs to history, or with no ending just delete them. Returns the `seq` of those that left.

        A job leaves only under the claim that it names: once rescued, it may be running elsewhere.
        """
        self.begin(connection)
        named = {(job.seq, job.claim) for job in leaving}
        claims = self._lock_claims(connection, [seq for seq, _ in named])
        held = {seq for seq, claim in claims if (seq, claim or 0) in named}
        if ending:
            self._archive(connection, held, ending, results)
        connection.execute(delete(jobs).where(self.among(jobs.c.seq, held)))
        return held

    def _lock_claims(self, connection: Connection, seqs: Collection[int]) -> Iterable[Sequence[Any]]:
        """Lock the jobs, and return the `seq` and `claim` of each."""
        return connection.execute(
            select(jobs.c.seq, jobs.c.claim).where(self.among(jobs.c.seq, seqs)).with_for_update()
        )

    def _archive(
        self, connection: Connection, seqs: Collection[int], ending: Ending, results: Mapping[int, str]
    ) -> None:
        if values := [{"of": seq, "result": text} for seq, text in results.items() if seq in seqs]:
            connection.execute(update(jobs).where(jobs.c.seq == bindparam("of")), values)
        copies = select(now(), literal(ending.value), *jobs.c[COPIED_TO_HISTORY])
        names = ["finished_at", "state", *COPIED_TO_HISTORY]
        connection.execute(insert(history).from_select(names, copies.where(self.among(jobs.c.seq, seqs))))
