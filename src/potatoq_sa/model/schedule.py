"""What a schedule is, and where it stands."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from potatoq_sa.model import values
from potatoq_sa.model.call import PLAIN_CALL, Call, check_call
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.ticks import Recurrence

CatchUp = Literal["latest", "all", "none"]


class Definition(msgspec.Struct, frozen=True, omit_defaults=True):
    task: str
    payload: str
    recurrence: Recurrence
    call: Call = PLAIN_CALL
    catch_up: CatchUp = "latest"
    overlap: bool = False

    @property
    def digest(self) -> str:
        return blake2b(msgspec.json.encode(self, order="sorted"), digest_size=8).hexdigest()


class Lease(msgspec.Struct, frozen=True, omit_defaults=True):
    """Says that some running scheduler has this definition in its code."""

    renewed_at: datetime
    until: datetime
    superseded: tuple[str, ...] = ()  # digests of the definitions that came before


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stored schedule."""

    name: str
    definition: Definition
    wake_at: datetime | None = None  # when a scheduler should next look at it
    owed: datetime | None = None  # the next tick, if that has been put off and so isn't `wake_at`
    last_tick: datetime | None = None
    last_job: str | None = None
    paused: bool = False
    lease: Lease | None = None  # None if it was made at run time

    @property
    def next_tick(self) -> datetime | None:
        return self.owed or self.wake_at

    @property
    def retired(self) -> bool:
        """No scheduler declares it any more. It is kept for a while, in case one comes back."""
        return self.lease is not None and self.wake_at is None and not self.paused

    def aimed_at(self, tick: datetime | None) -> Entry:
        return replace(self, wake_at=None if self.paused else tick, owed=None)

    def restarted(self, moment: datetime) -> Entry:
        return self.aimed_at(self.definition.recurrence.after(max(moment, self.last_tick or moment)))


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a user asked for at run time."""

    kind: Literal["set", "remove", "pause", "resume", "run"]
    name: str
    definition: Definition | None = None
    job: str | None = None

    def apply(self, entry: Entry | None, moment: datetime) -> Entry | None:
        if self.definition:
            changed = replace(
                entry or Entry(self.name, self.definition), definition=self.definition, lease=None
            )
            same_ticks = entry and entry.definition.recurrence == self.definition.recurrence
            return changed if same_ticks and changed.wake_at else changed.restarted(moment)
        if entry is None or self.kind == "remove":
            return None
        if self.kind == "run":
            return replace(entry, last_job=self.job)
        if self.kind == "pause":
            return replace(entry, paused=True).aimed_at(None)
        return replace(entry, paused=False).restarted(moment) if entry.paused else entry


class ScheduleInfo(NamedTuple):
    name: str
    task: str
    schedule: str
    timezone: str
    next_tick: datetime | None  # None while it is paused
    last_tick: datetime | None
    last_job: str | None
    paused: bool
    declared: bool  # in code, rather than at run time

    @classmethod
    def of(cls, entry: Entry) -> ScheduleInfo:
        recurrence = entry.definition.recurrence
        what = (entry.name, entry.definition.task, recurrence.describe(), recurrence.timezone)
        return cls(*what, entry.next_tick, entry.last_tick, entry.last_job, entry.paused, bool(entry.lease))


def check_catch_up(value: Any) -> CatchUp:
    known: tuple[CatchUp, ...] = get_args(CatchUp)
    if value not in known:
        values.refuse("catch_up", value, "'latest', 'all' or 'none'")
    return known[known.index(value)]


def check_repeatable_call(options: Mapping[str, Any]) -> Call:
    call = check_call(options)
    if call.task_id or call.eta or isinstance(call.expires, datetime):
        raise ConfigurationError(
            "A schedule makes many jobs, so one task_id, eta or date of expiry can't fit them all. "
            "Leave task_id out, and give countdown and expires in seconds."
        )
    return call
