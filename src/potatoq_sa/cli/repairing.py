"""The commands that change jobs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from potatoq_sa.cli import output
from potatoq_sa.cli.options import Function, filter_options, with_app
from potatoq_sa.model import values
lazy from potatoq_sa.api.app import Potatoq

_COUNT_UP_TO = 1_000_000
_DONE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def _bulk_options(function: Function) -> Function:
    function = click.option("-y", "--yes", is_flag=True, help="Don't ask first.")(function)
    return click.argument("ids", nargs=-1, metavar="[ID]...")(filter_options(function))


@click.command()
@_bulk_options
@with_app
def retry(app: Potatoq, **options: Any) -> None:
    """Run dead jobs again, by id or by filter. All of them: --state dead."""
    _change(app, "retry", app.jobs.retry, **options)


@click.command()
@_bulk_options
@click.option("--terminate", is_flag=True, help="Also stop the attempts that are running.")
@with_app
def cancel(app: Potatoq, terminate: bool, **options: Any) -> None:
    """Revoke unfinished jobs, by id or by filter."""
    _change(app, "cancel", partial(app.jobs.cancel, terminate=terminate), **options)


@click.command()
@_bulk_options
@with_app
def purge(app: Potatoq, **options: Any) -> None:
    """Delete jobs, by id or by filter. It leaves no record, and spares running jobs."""
    _change(app, "delete", app.jobs.delete, **options)


def _change(
    app: Potatoq, verb: str, change: Callable[..., int], ids: tuple[str, ...], yes: bool, **filters: Any
) -> None:
    if ids:
        _change_named(app, verb, partial(change, **filters), ids)
        return
    count = app.jobs.affected(verb, cap=_COUNT_UP_TO, **filters)
    if not count.value and not count.capped:
        output.say(f"No job matches, so there is nothing to {verb}.")
        return
    if not yes:
        click.confirm(f"{verb.capitalize()} {output.jobs(count)}?", abort=True, err=True)
    with output.progress(_DONE[verb], None if count.capped else count.value) as on_progress:
        changed = change(on_progress=on_progress, **filters)
    output.say(f"{_DONE[verb]} {output.jobs(changed)}.")


def _change_named(app: Potatoq, verb: str, change: Callable[[str], int], ids: tuple[str, ...]) -> None:
    refused = [id for id in dict.fromkeys(ids) if not change(id)]
    output.say(f"{_DONE[verb]} {output.jobs(len(set(ids)) - len(refused))}.")
    for id in refused:
        output.say(f"Can't {verb} {id}. {app.jobs.explain(id)}", err=True)
    if refused:
        raise SystemExit(1)


def _target_options(function: Function) -> Function:
    function = click.option("-t", "--task", metavar="NAME")(function)
    function = click.option("-Q", "--queue", metavar="NAME")(function)
    return click.argument("name", required=False, metavar="[QUEUE]")(function)


def _target(name: str | None, queue: str | None, task: str | None) -> tuple[str, str]:
    given = [
        (kind, text) for kind, text in (("queue", name), ("queue", queue), ("task", task)) if text is not None
    ]
    if len(given) != 1:
        raise click.UsageError("Name one queue, or one task with --task.")
    return given[0]


@click.command()
@_target_options
@with_app
def pause(app: Potatoq, **target: str | None) -> None:
    """Stop every worker from starting a queue's or a task's jobs."""
    kind, name = _target(**target)
    if kind == "queue":
        known = {queue.name for queue in app.jobs.queues()}
    else:
        known = {*app.tasks.plans(), *(task for worker in app.jobs.workers() for task in worker.tasks)}
    app.jobs.pause(**{kind: name})
    output.say(f"Paused the {kind} {name!r}.")
    if name not in known:
        output.say(f"{values.unknown(kind, name, known)} It will be paused if it appears.", err=True)


@click.command()
@_target_options
@with_app
def resume(app: Potatoq, **target: str | None) -> None:
    """Undo a pause."""
    kind, name = _target(**target)
    resumed = app.jobs.resume(**{kind: name})
    output.say(f"Resumed the {kind} {name!r}." if resumed else f"The {kind} {name!r} wasn't paused.")


COMMANDS = [retry, cancel, purge, pause, resume]
