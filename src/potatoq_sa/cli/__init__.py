"""The `potatoq-sa` command."""

import click

from potatoq_sa.api.app import load_app
from potatoq_sa.worker.command import app_option, named_app, short_errors, worker


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@app_option
def main(app_path: str | None) -> None:
    """Run and look after an app's background jobs."""


@main.command()
def migrate() -> None:
    """Create or upgrade the queue's tables."""
    with short_errors():
        app = load_app(named_app())
        app.migrate()
        click.echo(f"The queue's tables in {app.database.name} are up to date.")


main.add_command(worker)
