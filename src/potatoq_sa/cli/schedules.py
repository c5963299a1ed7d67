"""The `schedules` command."""

import click

from potatoq_sa.cli import output
from potatoq_sa.cli.options import json_option, with_app
lazy from potatoq_sa.api.app import Potatoq


@click.command()
@click.argument("action", type=click.Choice(["list", "pause", "resume", "run", "remove"]), default="list")
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@click.option("--after", metavar="NAME", help="List those that follow this one.")
@json_option
@with_app
def schedules(
    app: Potatoq, action: str, name: str | None, limit: int, after: str | None, as_json: bool
) -> None:
    """List the schedules, or pause, resume, run or remove one."""
    if action == "list" and name is None:
        _list(app, limit, after, as_json)
    elif action == "list" or name is None:
        raise click.UsageError("pause, resume, run and remove take a schedule's name, and list takes none.")
    elif action == "run":
        click.echo(app.schedules.run_now(name).id)
    else:
        if action == "remove" and app.schedules.get(name) is None:
            raise click.ClickException(f"There is no schedule {name!r}.")
        getattr(app.schedules, action)(name)
        output.say(f"{action.capitalize()}d the schedule {name!r}.")


def _list(app: Potatoq, limit: int, after: str | None, as_json: bool) -> None:
    found = app.schedules.list(limit + 1, after)
    page = found[:limit]
    if as_json:
        output.as_json([each._asdict() for each in page])
    elif not page:
        output.say("There are no schedules. One that is declared in code exists once a worker has started.")
    else:
        output.table(
            ["NAME", "TASK", "SCHEDULE", "NEXT (UTC)", "LAST (UTC)"],
            [
                (
                    each.name,
                    each.task,
                    each.schedule,
                    output.state("paused") if each.paused else each.next_tick,
                    each.last_tick,
                )
                for each in page
            ],
        )
    if len(found) > limit:
        output.say(f"For the next page, add --after {page[-1].name!r}", err=True)
