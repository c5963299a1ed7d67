"""Claiming jobs that have a limit, an order or a unique key. Lanes take turns; a blocked one isn't read."""

import math
from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from potatoq_sa.model.claims import Claimant
from potatoq_sa.model.job import Ending, Job, State, Stream
from potatoq_sa.model.limits import Lane, Limits
from potatoq_sa.model.outcomes import Pause
from potatoq_sa.store import intake, ordering, pauses, rates, twins
from potatoq_sa.store.clock import from_now
from potatoq_sa.store.departing import depart
from potatoq_sa.store.dialects import dialect_of
from potatoq_sa.store.locks import lock_shared_limits, lock_tasks
from potatoq_sa.store.rows import job_from
from potatoq_sa.store.tables import in_state, jobs

_SPARE_LANES = 32


class Turn(NamedTuple):
    jobs: list[Job]
    last_lane: str  # the next turn begins after it
    progressed: bool  # it claimed, merged, skipped or set aside something
    saw_all: bool
    reopens_in: float  # seconds until a rate or a pause lets more through


def claim(
    connection: Connection, claimant: Claimant, stream: Stream, limits: Limits, size: int, last_lane: str
) -> Turn:
    dialect = dialect_of(connection)
    # Count only after the locks are held: without them, two claimers would both see the last free place.
    lock_tasks(connection, [stream])
    lock_shared_limits(connection, stream.app, limits.shared_names)

    # A pause is written with the snooze that frees a place, so the worker's last survey isn't recent enough.
    if paused_for := pauses.in_force(connection, stream.app).get(Pause("task", stream.task)):
        return Turn([], last_lane, False, True, paused_for)

    most = size + _SPARE_LANES
    lanes = dialect.lanes(connection, stream, last_lane, most)
    if last_lane and len(lanes) < most:
        lanes = list(dict.fromkeys(lanes + dialect.lanes(connection, stream, "", most - len(lanes))))
    if not lanes:
        return Turn([], "", False, True, math.inf)

    room, reopens_in = _room(connection, limits, [Lane.named(lane) for lane in lanes])
    shares = _deal(lanes, room, size)
    rows = dialect.lane_fronts(connection, stream, shares) if shares else []
    found = sorted((job_from(row, stream) for row in rows), key=lambda job: job.seq)
    if found and limits.ordered_by and (unstamped := intake.first_unstamped(connection, stream)):
        found = [job for job in found if job.seq < unstamped]
    chosen = ordering.in_turn(connection, found)
    chosen = twins.merge(connection, chosen, keep_last=bool(limits.debounce))
    if limits.single_instance:
        chosen = _one_instance(connection, limits, chosen)
    if chosen:
        dialect.take(connection, claimant, chosen)
        if limits.rate:
            rates.reserve(connection, chosen, limits.rate)
    return Turn(chosen, [*(shares or lanes)][-1], bool(found), len(lanes) < most, reopens_in)


def _room(connection: Connection, limits: Limits, lanes: list[Lane]) -> tuple[dict[str, int], float]:
    """How many more jobs each limit key admits, and when a closed one opens."""
    room: dict[str, int] = {}
    waits = [math.inf]
    if limits.concurrency and (keys := {lane.concurrency_key for lane in lanes} - {""}):
        running = _running(connection, keys)
        room |= {key: limits.concurrency.size - running[key] for key in keys}
    if limits.rate and (keys := {lane.rate_key for lane in lanes} - {""}):
        used = rates.used(connection, keys)
        room |= {key: limits.rate.size - used.get(key, (0, 0))[0] for key in keys}
        waits += [min(wait, limits.rate.window) for count, wait in used.values() if count >= limits.rate.size]
    if room:
        paused = pauses.in_force(connection, limits.app, room)
        room |= {pause.name: 0 for pause in paused}
        waits += paused.values()
    return room, min(waits)


def _deal(lanes: list[str], room: dict[str, int], size: int) -> dict[str, int]:
    """Deal `size` places to the open lanes, one at a time, so that they share a common limit evenly."""
    shares: Counter[str] = Counter()
    keys = {lane: [key for key in Lane.named(lane) if key in room] for lane in lanes}
    while size and keys:
        for lane, gates in list(keys.items()):
            if not size or any(room[key] <= 0 for key in gates):
                del keys[lane]
                continue
            shares[lane] += 1
            size -= 1
            for key in gates:
                room[key] -= 1
    return dict(shares)


def _running(connection: Connection, keys: set[str], lapse: float | None = None) -> Counter[str]:
    """Counted from the jobs themselves: a stored counter would leak when a worker dies."""
    query = (
        select(jobs.c.concurrency_key, func.count())
        .where(in_state(State.RUNNING), dialect_of(connection).among(jobs.c.concurrency_key, keys))
        .group_by(jobs.c.concurrency_key)
    )
    if lapse:
        query = query.where(jobs.c.started_at > from_now(-lapse))
    return Counter({key: count for key, count in connection.execute(query)})  # noqa: C416


def _one_instance(connection: Connection, limits: Limits, chosen: list[Job]) -> list[Job]:
    keys = {job.keys.concurrency_key for job in chosen if job.keys and job.keys.concurrency_key}
    lapse = None if limits.single_instance is True else limits.single_instance
    live = [job for job in chosen if not job.expired]
    skipped = live if keys and _running(connection, keys, lapse) else live[1:]
    gone = depart(connection, skipped, Ending.SKIPPED)
    return [job for job in chosen if job.seq not in gone]
