"""Changing schedules at run time.

A caller's transaction only inserts a request. An UPDATE could deadlock it, or abort it under REPEATABLE
READ if the schedule had ticked. A pass applies the requests before it fires, and readers see through them.
"""

import itertools
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, insert, select

from potatoq_sa.model.schedule import Change, Entry
from potatoq_sa.store import schedules as stored
from potatoq_sa.store.claiming import current_time
from potatoq_sa.store.tables import schedules

_decode = msgspec.json.Decoder(Change).decode
_numbers = itertools.count()


class _Request(NamedTuple):
    key: str
    moment: datetime
    change: Change


def request(connection: Connection, app: str, change: Change) -> None:
    moment = current_time(connection)
    key = f"{stored.REQUEST_PREFIX}{moment:%Y%m%d%H%M%S%f} {next(_numbers):016x} {secrets.token_hex(8)}"
    document = msgspec.json.encode(change).decode()
    row = {"app": app, "name": key, "definition": document, "declared": False, "next_tick": moment}
    connection.execute(insert(schedules), row)


def apply_now(connection: Connection, app: str, change: Change) -> bool:
    """On a connection of our own, after the requests made before. Returns whether the schedule was there."""
    stored.lock(connection, app)
    while apply_requests(connection, app) == stored.BATCH:
        pass
    before = stored.named(connection, app, [change.name])
    after = change.apply(before.get(change.name), current_time(connection))
    stored.save(connection, app, before, {change.name: after})
    return bool(before)


def apply_requests(connection: Connection, app: str) -> int:
    """One batch, under the schedule lock. Returns its size."""
    if requests := _requests(connection, app, stored.BATCH):
        before = stored.named(connection, app, {each.change.name for each in requests})
        stored.save(connection, app, before, _applied(requests, before))
        stored.remove(connection, app, [each.key for each in requests])
    return len(requests)


def find(connection: Connection, app: str, name: str) -> Entry | None:
    requests = [each for each in _requests(connection, app) if each.change.name == name]
    entry = _applied(requests, stored.named(connection, app, [name])).get(name)
    return None if entry is None or entry.retired else entry


def listing(connection: Connection, app: str, after: str, limit: int) -> list[Entry]:
    # The requests first: one that is applied between the reads is then seen twice, which is harmless.
    requests = [each for each in _requests(connection, app) if each.change.name > after]
    changed = _applied(requests, stored.named(connection, app, {each.change.name for each in requests}))
    found: list[Entry] = []
    while len(found) < limit and (rows := stored.page(connection, app, after, limit)):
        found += [entry for entry in rows if entry.name not in changed and not entry.retired]
        after = rows[-1].name
    found += [entry for entry in changed.values() if entry and not entry.retired]
    return sorted(found, key=lambda entry: entry.name)[:limit]


def _requests(connection: Connection, app: str, limit: int | None = None) -> list[_Request]:
    rows = connection.execute(
        select(*schedules.c["name", "next_tick", "definition"])
        .where(schedules.c.app == app, stored.IS_REQUEST)
        .order_by(schedules.c.name)
        .limit(limit)
    )
    return [_Request(key, moment, _decode(document)) for key, moment, document in rows]


def _applied(requests: Sequence[_Request], before: Mapping[str, Entry]) -> dict[str, Entry | None]:
    after: dict[str, Entry | None] = dict(before)
    for _, moment, change in requests:
        after[change.name] = change.apply(after.get(change.name), moment)
    return after
