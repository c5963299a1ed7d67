"""The `beat` command."""

import signal
import time
from contextlib import suppress

import click

from potatoq_sa.worker.command import app_option, named_app, short_errors
from potatoq_sa.worker.launch import Launch
lazy from potatoq_sa.worker.beat import Beat
lazy from potatoq_sa.worker.passes import Pass, Passes

_LEVELS = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], case_sensitive=False)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@app_option
@click.option("-l", "--loglevel", "--log-level", type=_LEVELS, default="INFO", show_default=True)
def beat(app_path: str | None, loglevel: str) -> None:
    """Fire schedules without running jobs. Workers do this too, unless given --no-beat."""
    with short_errors():
        app = Launch(named_app(app_path), log_level=loglevel.upper()).load()
        scheduler = Beat(app)
        scheduler.declare()
    # A pass is one transaction, so the process may end at any point in it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Passes(Pass("Scheduling", scheduler.fire, 1.0)).thread.start()
        click.echo(f"potatoq_sa scheduler for {app.name}, on {app.database.name}", err=True)
        while True:
            time.sleep(1)
            app.database.hang_up(after=45.0)
