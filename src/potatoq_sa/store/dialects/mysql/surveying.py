"""The first job of every stream. With no NOTIFY this is asked many times a second, so it is one statement."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection

from potatoq_sa.model.claims import Head, Position
from potatoq_sa.model.job import Stream
from potatoq_sa.store.clock import EPOCH, MICROSECOND
from potatoq_sa.store.rows import stream_from

_Probe = tuple[str, tuple[Any, ...]]

_PROBES_AT_ONCE = 100

# Given `=`, the optimiser may walk from the start of that prefix. A comparison of rows is no range at all.
_FIRST = """(
SELECT app, queue, task, route, priority, seq, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', run_at) AS due,
       TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), run_at) AS wait
FROM {jobs} FORCE INDEX (potatoq_jobs_ready) WHERE state >= 'ready' AND state <= 'ready' AND {where}
ORDER BY state, app, queue, task, route, priority, run_at, seq LIMIT 1)"""
_LATER = """app = %s AND (queue > %s OR queue = %s AND (task > %s OR task = %s AND
(route > %s OR route = %s AND priority > %s)))"""


def heads(
    connection: Connection, table: str, apps: Sequence[str], expected: Collection[Stream]
) -> list[Head]:
    """Probes the start of each app, and what follows each stream. Only a new stream costs another trip."""
    followed = {stream for stream in expected if stream.app in apps}
    waiting: list[_Probe] = [*(("app = %s", (app,)) for app in apps), *map(_after, followed)]
    found = {}
    while waiting:
        probes, waiting = waiting[:_PROBES_AT_ONCE], waiting[_PROBES_AT_ONCE:]
        query = " UNION ALL ".join(_FIRST.format(jobs=table, where=where) for where, _ in probes)
        for row in connection.exec_driver_sql(query, tuple(each for _, values in probes for each in values)):
            stream = stream_from(row)
            found[stream] = Head(stream, Position(EPOCH + row.due * MICROSECOND, row.seq), row.wait / 1e6)
            if stream not in followed:
                followed.add(stream)
                waiting.append(_after(stream))
    return [found[stream] for stream in sorted(found, key=lambda stream: (apps.index(stream.app), stream))]


def _after(stream: Stream) -> _Probe:
    app, queue, task, route, priority = stream
    return _LATER, (app, queue, queue, task, task, int(route), int(route), priority)
