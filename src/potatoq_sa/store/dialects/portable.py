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
    select,
    update,
)
from sqlalchemy.exc import DBAPIError
lazy from sqlalchemy.ext.asyncio import create_async_engine

from potatoq_sa.model.claims import MAX_CLAIM_BYTES, Claimant, Delivery, Head, Order, Position, Receipt
from potatoq_sa.model.job import Ending, Job, NewJob, State, Stream
from potatoq_sa.store.clock import Instant, from_now, now
from potatoq_sa.store.rows import (
    JOB_COLUMNS,
    READY_IN_STREAM,
    Row,
    bare_values,
    insert_values,
    job_from,
    stream_values,
)
from potatoq_sa.store.tables import history, in_state, jobs

UNBEGUN = "potatoq_unbegun"
"""Set in `Connection.info` while one of our own connections is outside a transaction."""

COPIED_TO_HISTORY = tuple(name for name in history.c.keys() if name not in ("finished_at", "state"))  # noqa: SIM118

_INSERT_BARE = insert(jobs).inline()
_INSERT = _INSERT_BARE.values(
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

_UPDATE_ONE = update(jobs).where(jobs.c.seq == bindparam("of"))
_NEXT = (
    select(*JOB_COLUMNS, jobs.c.run_at)
    .where(*READY_IN_STREAM, jobs.c.run_at.between(bindparam("start", type_=Instant), now()))
    .order_by(jobs.c.run_at, jobs.c.seq)
    .limit(bindparam("size"))
    .with_for_update(skip_locked=True)
)
_SOME_LANES = (
    select(jobs.c.lane)
    .where(*READY_IN_STREAM, jobs.c.lane > bindparam("after"), jobs.c.run_at <= now())
    .order_by(jobs.c.lane)
    .limit(200)
    .subquery()
)
_NEXT_LANES = select(_SOME_LANES.c.lane).distinct().order_by(_SOME_LANES.c.lane)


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
    has_infinity: ClassVar[bool] = False  # as a time
    poll_interval: ClassVar[float]

    def __init__(self, schema: str | None) -> None:
        self.schema = schema
        self._these = self.among_parameter(jobs.c.seq, "seqs")
        self._take = update(jobs).where(self._these).values(state=State.RUNNING.value, started_at=now())
        self._delete = delete(jobs).where(self._these)
        self._claims = select(jobs.c.seq, jobs.c.claim).where(self._these).with_for_update()
        due = (in_state(State.READY) & (jobs.c.run_at <= now())).label("due")
        self._unlocked = select(*JOB_COLUMNS, due).where(self._these).with_for_update(skip_locked=True)
        copies = select(now(), bindparam("ending", type_=history.c.state.type), *jobs.c[COPIED_TO_HISTORY])
        names = ["finished_at", "state", *COPIED_TO_HISTORY]
        self._copy_to_history = insert(history).from_select(names, copies.where(self._these))

    # Connections

    @abstractmethod
    def create_engine(self, url: URL, model: Engine | None) -> Engine:
        """Our own pool, in the driver's autocommit mode. It connects as `model` does, if there is one."""

    def application_engine(self, url: URL, *, asynchronous: bool) -> Any:
        """An ordinary engine, for transactional tasks in a program that has bound none."""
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
        return self._among(column, None, self.listed(values))

    def among_parameter(self, column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
        """The same for a statement that is built once. Run it with `listed`, of at least one value."""
        return self._among(column, name, ())

    @abstractmethod
    def listed(self, values: Collection[Any]) -> object: ...

    @abstractmethod
    def _among(self, column: ColumnElement[Any], name: str | None, listed: object) -> ColumnElement[bool]: ...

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
        if all(job.is_bare for job in new):
            connection.execute(_INSERT_BARE, [bare_values(job) for job in new])
        else:
            connection.execute(_INSERT, [insert_values(job) for job in new])

    @abstractmethod
    def heads(self, connection: Connection, apps: Sequence[str]) -> list[Head]:
        """The first job of every stream, by one index probe each."""

    def claim(self, connection: Connection, claimant: Claimant, orders: Sequence[Order]) -> Receipt:
        self.begin(connection)
        deliveries = {}
        room = MAX_CLAIM_BYTES
        for order in orders:
            taken, reached, size = self._lock_next(connection, order, room)
            if taken:
                deliveries[order.stream] = Delivery(taken, reached)
            if (room := room - size) <= 0:
                break
        if deliveries:
            self.take(connection, claimant, [job for taken, _ in deliveries.values() for job in taken])
        return Receipt(deliveries, cut_short=room <= 0)

    def _lock_next(self, connection: Connection, order: Order, room: int) -> tuple[list[Job], Position, int]:
        """The order's jobs until they fill `room`, the place of the last, and their size."""
        stream, count, reached = order
        taken, size = [], 0
        values = {**stream_values(stream), "start": reached.run_at, "size": count}
        with connection.execute(_NEXT, values) as rows:
            for row in rows:
                taken.append(job := job_from(row, stream))
                size += len(job.payload) + len(job.input or "")
                if size >= room:
                    break
        return taken, Position(row.run_at, row.seq) if taken else reached, size

    def take(self, connection: Connection, claimant: Claimant, locked: Sequence[Job]) -> None:
        """Claim rows that this transaction has already locked."""
        seqs = self.listed([job.seq for job in locked])
        connection.execute(self._take, {"seqs": seqs, **claimant._asdict()})
        for job in locked:
            job.claim = claimant.claim

    def lanes(self, connection: Connection, stream: Stream, after: str, limit: int) -> list[str]:
        """The next lanes that have a due job. A probe covers many short ones, or skips a long one."""
        found: list[str] = []
        values = {**stream_values(stream), "after": after}
        while len(found) < limit and (more := connection.scalars(_NEXT_LANES, values).all()):
            found += more
            values["after"] = more[-1]
        return found[:limit]

    @abstractmethod
    def lane_fronts(self, connection: Connection, stream: Stream, sizes: Mapping[str, int]) -> list[Row]:
        """Lock the first due jobs of each lane, and return their `JOB_COLUMNS`."""

    def _lock_due(self, connection: Connection, seqs: Collection[int]) -> list[Row]:
        rows = connection.execute(self._unlocked, {"seqs": self.listed(seqs)}) if seqs else ()
        return [row for row in rows if row.due]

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
        if held:
            if ending:
                self._archive(connection, held, ending, results)
            connection.execute(self._delete, {"seqs": self.listed(held)})
        return held

    def _lock_claims(self, connection: Connection, seqs: Collection[int]) -> Iterable[Sequence[Any]]:
        """Lock the jobs, and return the `seq` and `claim` of each."""
        return connection.execute(self._claims, {"seqs": self.listed(seqs)})

    def _archive(
        self, connection: Connection, seqs: Collection[int], ending: Ending, results: Mapping[int, str]
    ) -> None:
        if values := [{"of": seq, "result": text} for seq, text in results.items() if seq in seqs]:
            connection.execute(_UPDATE_ONE, values)
        connection.execute(self._copy_to_history, {"seqs": self.listed(seqs), "ending": ending.value})
