"""Which definition of a declared schedule is in force, while several releases run side by side.

One that is new to the database takes over at once. One that it superseded comes back only when the lease has
lapsed, which is how a rollback differs from the restart of an old container.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from potatoq_sa.model.schedule import Definition, Entry, Lease

_REMEMBERED = 32
_KEEP_RETIRED = timedelta(days=7)


def declared(name: str, ours: Definition, entry: Entry | None, now: datetime, term: timedelta) -> Entry:
    """The schedule, once a scheduler has said that its code defines it as `ours`."""
    fresh = Lease(now, now + term)
    if entry is None:
        return Entry(name, ours, lease=fresh).restarted(now)
    lease = entry.lease or Lease(now, now)
    superseded = lease.superseded
    if entry.definition.digest != ours.digest:
        if ours.digest in superseded and lease.until > now:
            return entry
        superseded = (*(each for each in superseded if each != ours.digest), entry.definition.digest)
    elif lease.until > now + term * 0.75:
        return entry  # another scheduler has just renewed it
    renewed = replace(entry, definition=ours, lease=replace(fresh, superseded=superseded[-_REMEMBERED:]))
    if entry.next_tick and entry.definition.recurrence == ours.recurrence:
        return renewed.aimed_at(entry.next_tick) if entry.retired else renewed
    # Nobody may have been firing since the last renewal, and a tick in that gap must not fall through it.
    first = renewed.restarted(lease.renewed_at).next_tick
    return renewed.aimed_at(first and ours.recurrence.latest(first, now))


def undeclared(entry: Entry, now: datetime) -> Entry | None:
    """The schedule, once a scheduler has found that its code doesn't have it."""
    if entry.lease is None or entry.lease.until > now:
        return entry
    if entry.lease.until + _KEEP_RETIRED < now:
        return None
    return replace(entry, owed=entry.next_tick, wake_at=None)
