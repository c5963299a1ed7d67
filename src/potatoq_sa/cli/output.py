"""Writing to the terminal. Users' text stays text: it is never read as markup, and escapes are spelled out.

rich is imported on use, so that `worker` doesn't wait for it.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

import click
import msgspec

from potatoq_sa.model.views import Count

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_UNLIMITED_WIDTH = 10_000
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


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, header: bool = True) -> None:
    from rich.table import Table

    cells = list(rows)
    grid = Table(box=None, pad_edge=False, show_header=header, header_style="bold")
    for heading, *column in zip(headings, *cells, strict=True):
        numeric = all(isinstance(cell, int | Count) for cell in column)
        # An id that is cut or folded can't be pasted into the next command.
        grid.add_column(
            heading, justify="right" if numeric else "left", overflow="fold", no_wrap=heading == "ID"
        )
    for row in cells:
        grid.add_row(*map(_text, row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    console = _console(err=True)
    columns = (label, BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


def jobs(number: int | Count) -> str:
    count = number if isinstance(number, Count) else Count(number)
    return f"{count} job" + "s" * (count != Count(1))


def _console(err: bool = False) -> "Console":
    from rich.console import Console

    terminal = (sys.stderr if err else sys.stdout).isatty()
    return Console(stderr=err, width=None if terminal else _UNLIMITED_WIDTH, highlight=False)


def _text(value: object) -> "Text":
    from rich.text import Text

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
