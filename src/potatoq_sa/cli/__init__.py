"""The `potatoq-sa` command."""

import click

from potatoq_sa.cli import looking, repairing, running, schedules
from potatoq_sa.worker.beat_command import beat
from potatoq_sa.worker.command import app_option, worker


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        *looking.COMMANDS,
        *repairing.COMMANDS,
        *running.COMMANDS,
        schedules.schedules,
        worker,
        beat,
    ],
)
@app_option
def main(app_path: str | None) -> None:
    """Run and look after an app's background jobs."""
