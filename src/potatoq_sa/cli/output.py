"""Writing to the terminal. Users' text stays text: it is never read as markup, and escapes are spelled out.

rich is imported on use, so that `worker` doesn't wait for it.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import click
import msgspec
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress
lazy from rich.text import Text

from potatoq_sa.model.views import Count

_UNLIMITED_WIDTH = 10_000
_LEAST_ROOM = 24  # with less, the last column goes on a line of its own
_STATE_STYLES = {
    **dict.fromkeys(("dead", "lost"), "red"),
    **dict.fromkeys(("succeeded", "alive"), "green"),
    **dict.fromkeys(("waiting", "paused"), "yellow"),
    "running": "cyan",
}


class Styled(NamedTuple):
    text: str
    style: str


def state(name: str) -> Styled:
    return Styled(name, _STATE_STYLES.get(name, ""))


def say(line: object = "", *, err: bool = False) -> None:
    _console(err).print(_text(line), soft_wrap=True)


def as_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column gives way to a narrow terminal: an id or a name that is folded can't be pasted."""
    columns = [_aligned(*column) for column in zip(headings, *rows, strict=True)]
    console = _console()
    for *lead, last in zip(*columns, strict=True):
        line = Text("  ").join(lead)
        room = console.width - line.cell_len - 2
        below = room < min(last.cell_len, _LEAST_ROOM)
        last.rstrip()
        last.truncate(console.width - 2 if below else room, overflow="ellipsis")
        line = Text("\n  " if below and last else "  ").join([line, last])
        line.rstrip()
        console.print(line, soft_wrap=True)


def _aligned(heading: str, *cells: object) -> list[Text]:
    texts = [_text(cell) for cell in (Styled(heading, "bold"), *cells)]
    width = max(text.cell_len for text in texts)
    for text in texts:
        text.align("right" if all(isinstance(cell, int | Count) for cell in cells) else "left", width)
    return texts


def facts(named: Mapping[str, object]) -> None:
    width = max(map(len, named)) + 2
    for name, fact in named.items():
        _console().print(_text(name.ljust(width)) + _text(fact), soft_wrap=True)


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    console = _console(err=True)
    columns = (label, BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


def jobs(number: int | Count) -> str:
    count = number if isinstance(number, Count) else Count(number)
    return f"{count} job" + "s" * (count != Count(1))


def _console(err: bool = False) -> Console:
    terminal = (sys.stderr if err else sys.stdout).isatty()
    return Console(stderr=err, width=None if terminal else _UNLIMITED_WIDTH, highlight=False)


def _text(value: object) -> Text:
    match value:
        case Styled(text, style):
            return Text(_printable(text), style)
        case datetime():
            return Text(f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}")
        case int():
            return Text(f"{value:,}")
    return Text("" if value is None else _printable(str(value)))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
