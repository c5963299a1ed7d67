"""A job is one call of a task: `NewJob` on its way into the store, `Job` once a worker has claimed it."""

import os
import time
from collections.abc import Iterator
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

import msgspec

NO_APP = ""
"""The app of a job that goes to whichever worker knows its task."""

NO_QUEUE = ""
"""The queue of a job that takes its task's own."""

MAX_NAME_LENGTH = 200
"""Of a task or schedule name, or a job id."""

MAX_QUEUE_LENGTH = 100
"""Of a queue or app name."""


class State(StrEnum):
    """Where a row of the jobs table stands."""

    READY = "ready"  # may be claimed once `run_at` has come
    RUNNING = "running"
    COMMITTED = "committed"  # a transactional job's COMMIT is done; only its move to history is left
    WAITING = "waiting"  # for other jobs of its workflow
    BEHIND = "behind"  # an earlier job of its order key is unfinished
    DEAD = "dead"


class Ending(StrEnum):
    """How a row of the history table ended."""

    SUCCEEDED = "succeeded"
    REVOKED = "revoked"
    EXPIRED = "expired"
    SKIPPED = "skipped"
    MERGED = "merged"  # into a twin, whose id is its result


class Route(IntEnum):
    """How a ready job is claimed. A solo job gets a process to itself."""

    INTAKE = 0  # a worker must first stamp it with its task's app, queue and keys, and check its id
    PLAIN = 1
    PLAIN_SOLO = 2
    KEYED = 3
    KEYED_SOLO = 4

    @property
    def keyed(self) -> bool:
        return self in (Route.KEYED, Route.KEYED_SOLO)

    @property
    def solo(self) -> bool:
        return self in (Route.PLAIN_SOLO, Route.KEYED_SOLO)

    def alone(self) -> Route:
        return Route.KEYED_SOLO if self.keyed else Route.PLAIN_SOLO


class Stream(NamedTuple):
    """Ready jobs that differ only in age. Workers choose streams, so they never scan what they can't run."""

    app: str
    queue: str
    task: str
    route: Route
    priority: int


class Keys(msgspec.Struct, frozen=True, gc=False):
    """Digests of the arguments that limit a job."""

    lane: str | None = None  # jobs of one lane are under the same concurrency and rate limits
    concurrency_key: str | None = None
    order_key: str | None = None
    unique_key: str | None = None


class Members(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who is in a group. Its size grows with their variety, not their number."""

    first: str  # the others' ids count up from it
    kinds: list[Any]  # runs of [count, kind]; a kind is a task's name, or the kinds of a group
    own_ids: dict[int, str] = {}  # by position

    def each(self) -> Iterator[tuple[str, Any]]:
        """Each member's id and kind."""
        kinds = (kind for count, kind in self.kinds for _ in range(count))
        prefix, _, number = self.first.rpartition("-")
        for position, kind in enumerate(kinds):
            yield self.own_ids.get(position) or f"{prefix}-{int(number, 16) + position:012x}", kind


class Step(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a job's end means to the rest of its workflow."""

    awaited: bool = False  # some jobs name this one in `after_id`
    group: str | None = None  # the id of the job that gathers this one's result
    position: int = 0
    within: tuple[tuple[str, int], ...] = ()  # the other groups that it is inside, and in which member
    members: Members | None = None  # of a gathering job
    size: int = 0  # and how many they are
    errbacks: tuple[str, ...] = ()  # ids of the jobs to release if this one dies
    is_errback: bool = False
    immutable: bool = False  # takes no input from the job before it
    takes_exception: bool = False  # an errback of (request, exc, traceback), rather than of an id
    delay: float = 0.0  # its countdown, which starts when it is released
    handle: str | None = None  # others wait for this name instead of a caller's own id, which may repeat
    keep: bool = False  # its result is kept despite `ignore_result`, for the job that it replaced


class Meta(msgspec.Struct, omit_defaults=True):
    """What few jobs carry and no query filters on. It is stored as JSON."""

    context: dict[str, str] = {}  # carried context variables, each encoded as a value
    headers: dict[str, str] = {}
    scheduled_at: datetime | None = None
    schedule: str | None = None
    step: Step | None = None
    unknown_since: float | None = None  # when a worker first found the arguments strange

    def dump(self) -> str | None:
        text = msgspec.json.encode(self).decode()
        return None if text == "{}" else text

    @staticmethod
    def load(text: str | None) -> Meta:
        return Meta() if text is None else _decode_meta(text)


_decode_meta = msgspec.json.Decoder(Meta).decode


class NewJob(msgspec.Struct, gc=False):
    """A row to insert. A time given in seconds counts from the insert, by the database's clock."""

    id: str
    stream: Stream
    payload: str
    meta: str | None = None
    run_at: float | datetime | None = None
    expires_at: float | datetime | None = None
    keys: Keys | None = None
    workflow: str | None = None  # the id of the workflow's last step
    after_id: str | None = None  # waits for this job
    pending: int | None = None  # waits for this many members

    @property
    def is_bare(self) -> bool:
        """Whether the table's defaults are right for everything but its stream, id and payload."""
        return not (self.meta or self.run_at or self.keys or self.workflow) and self.expires_at is None

    @property
    def state(self) -> State:
        return State.READY if self.after_id is None and self.pending is None else State.WAITING


class Job(msgspec.Struct, gc=False):
    """A row in a worker's hands."""

    seq: int
    id: str
    payload: str
    stream: Stream
    claim: int
    retries: int = 0
    crashes: int = 0  # while it ran alone
    losses: int = 0  # of a whole worker that held it
    meta: str | None = None
    input: str | None = None  # the encoded result of the step before
    expired: bool = False
    keys: Keys | None = None


def new_id() -> str:
    """A version 7 UUID. They rise with time, so the id indexes grow at one end and stay in cache."""
    stamp = (time.time_ns() // 1_000_000).to_bytes(6).hex()
    noise = os.urandom(9).hex()
    return f"{stamp[:8]}-{stamp[8:]}-7{noise[:3]}-8{noise[3:6]}-0{noise[7:]}"


def new_ids(count: int) -> list[str]:
    """Each is one more than the last. The zero that begins an id's last part leaves room for that."""
    first = new_id()
    if count == 1:
        return [first]
    prefix, start = first[:-12], int(first[-12:], 16)
    return [f"{prefix}{number:012x}" for number in range(start, start + count)]
