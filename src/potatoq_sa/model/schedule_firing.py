"""What to do about a schedule whose time has come."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from potatoq_sa.model.schedule import Entry

_MOST_TICKS = 100  # of one schedule in one pass
_ASK_AGAIN = timedelta(seconds=0.2)


class Firing(NamedTuple):
    entry: Entry  # as it is afterwards
    run: list[datetime]
    skipped: list[datetime]


def decide(entry: Entry, now: datetime, missed_before: datetime, *, busy: bool) -> Firing:
    """`busy` means that the schedule's last job is still waiting or running."""
    definition, tick = entry.definition, entry.next_tick
    assert tick is not None
    recurrence = definition.recurrence
    if definition.catch_up != "all":
        tick = recurrence.latest(tick, now)
    ticks, following = [tick], recurrence.after(tick)
    while definition.overlap and following <= now and len(ticks) < _MOST_TICKS:
        ticks.append(following)
        following = recurrence.after(following)

    if definition.catch_up == "none" and tick < missed_before:
        return Firing(entry.aimed_at(following), [], [])
    advanced = replace(entry, last_tick=ticks[-1]).aimed_at(following)
    if definition.overlap or not busy:
        return Firing(advanced, ticks, [])
    if definition.catch_up == "all" and (entry.owed or tick < missed_before or following <= now):
        # Missed ticks take turns. Skipping them would undo the catching up.
        return Firing(replace(entry, owed=tick, wake_at=now + _ASK_AGAIN), [], [])
    return Firing(advanced, [], ticks)
