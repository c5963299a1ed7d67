"""The commands that start something: a migration, a job, the dashboard."""

from functools import partial
from typing import Any

import click
import msgspec

from potatoq_sa.cli import output
from potatoq_sa.cli.options import with_app
from potatoq_sa.model import values
lazy from potatoq_sa.api.app import Potatoq


@click.command()
@with_app
def migrate(app: Potatoq) -> None:
    """Create or upgrade the queue's tables."""
    app.migrate()
    output.say(f"The queue's tables in {app.database.name} are up to date.")


def _json(kind: type, example: str, context: click.Context, option: click.Parameter, text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        # The text isn't echoed, since it may hold a secret.
        raise click.BadParameter(f"It must be JSON like '{example}'. {error}.") from None


@click.command()
@click.argument("task")
@click.option("-a", "--args", default="[]", callback=partial(_json, list, "[1, 2]"), metavar="JSON")
@click.option("-k", "--kwargs", default="{}", callback=partial(_json, dict, '{"id": 7}'), metavar="JSON")
@click.option("-Q", "--queue", metavar="NAME")
@click.option("--priority", type=int)
@click.option("--countdown", type=float, metavar="SECONDS")
@click.option("--foreign", is_flag=True, help="Send it though this app doesn't know the task.")
@with_app
def call(
    app: Potatoq, task: str, args: list[Any], kwargs: dict[str, Any], foreign: bool, **options: Any
) -> None:
    """Enqueue a job, and print its id."""
    given = {name: value for name, value in options.items() if value is not None}
    if foreign:
        click.echo(app.send_task(task, args, kwargs, **given).id)
        return
    if not (plan := app.tasks.plans().get(task)):
        raise click.ClickException(
            f"{values.unknown('task', task, app.tasks)} For another app's, add --foreign."
        )
    # Read as a worker would, so that text becomes the date or the UUID that an annotation asks for.
    typed = plan.codec.decode_call(msgspec.json.encode({"args": args, "kwargs": kwargs}).decode())
    click.echo(app.tasks[plan.name].apply_async(*typed, **given).id)


@click.command()
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=8765, show_default=True)
@with_app
def dashboard(app: Potatoq, port: int) -> None:
    """Serve the dashboard on this machine only, and print its link."""
    try:
        from potatoq_sa.dashboard import serve
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    serve(app, port)


COMMANDS = [migrate, call, dashboard]
