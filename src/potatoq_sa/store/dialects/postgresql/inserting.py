"""New jobs as one text, column after column. The server splits that twice as fast as it parses JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from secrets import token_hex

from potatoq_sa.model.job import NewJob
from potatoq_sa.store.rows import KEY_NAMES, NO_KEYS

_MAX_BYTES = 2**19  # of arguments; a larger text needs fresh memory for every copy, on both sides

COLUMNS = {
    **dict.fromkeys(("app", "queue", "task"), "text"),
    **dict.fromkeys(("route", "priority"), "smallint"),
    **dict.fromkeys(("id", "payload", "state", "meta", "workflow", "after_id"), "text"),
    "pending": "integer",
    **dict.fromkeys(KEY_NAMES, "text"),
    **dict.fromkeys(("due_at", "expiry_at"), "timestamptz"),
    **dict.fromkeys(("due_in", "expiry_in"), "float8"),
}
"""With their types. An empty cell is a NULL, and so is a missing one."""


def chunks(new: Sequence[NewJob]) -> Iterator[Sequence[NewJob]]:
    start = size = 0
    for place, job in enumerate(new):
        if size > _MAX_BYTES:
            yield new[start:place]
            start, size = place, 0
        size += len(job.payload) + len(job.meta or "")
    yield new[start:]


def parameters(new: Sequence[NewJob]) -> dict[str, str]:
    """The text, and the marks that part its cells and its columns. Nothing in it is escaped."""
    columns = _columns(new)
    cell, column = "\n", "\t"
    text = column.join(map(cell.join, columns))
    breaks = sum(len(cells) - 1 for cells in columns if cells)
    if text.count(cell) != breaks or text.count(column) != len(columns) - 1:  # another program's JSON
        cell, column = f"<{token_hex(16)}>", f"<{token_hex(16)}>"
        text = column.join(map(cell.join, columns))
    return {"rows": text, "cell": cell, "column": column}


def _columns(new: Sequence[NewJob]) -> list[Sequence[str]]:
    apps, queues, tasks, routes, priorities = zip(*[job.stream for job in new], strict=True)
    columns: list[Sequence[str]] = [apps, queues, tasks, [*map(str, routes)], [*map(str, priorities)]]
    columns += [job.id for job in new], [job.payload for job in new]
    if not all(job.is_bare for job in new):
        columns += map(_cells, _options(new))
    return columns


def _options(new: Sequence[NewJob]) -> Iterator[list[object]]:
    for name in ("state", "meta", "workflow", "after_id", "pending"):
        yield [getattr(job, name) for job in new]
    keys = [job.keys or NO_KEYS for job in new]
    for name in KEY_NAMES:
        yield [getattr(each, name) for each in keys]
    for as_instant in (True, False):
        for times in ([job.run_at for job in new], [job.expires_at for job in new]):
            yield [time if isinstance(time, datetime) is as_instant else None for time in times]


def _cells(values: list[object]) -> Sequence[str]:
    if values.count(None) == len(values):
        return ()
    return ["" if value is None else str(value) for value in values]
