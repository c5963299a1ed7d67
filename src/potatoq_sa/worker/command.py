"""The `worker` command."""

import logging
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy from multiprocessing import forkserver

import click

from potatoq_sa.model import values
from potatoq_sa.model.exceptions import ConfigurationError, PotatoqError
from potatoq_sa.transports.address import Address
from potatoq_sa.worker.cpus import available_cpus
from potatoq_sa.worker.launch import PRELOAD, Launch, collector_paused
from potatoq_sa.worker.reload import Reloader
lazy from potatoq_sa.api.app import Potatoq
lazy from potatoq_sa.worker.consumer import log_warnings
lazy from potatoq_sa.worker.health import Health
lazy from potatoq_sa.worker.supervisor import Supervisor

_LEVELS = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], case_sensitive=False)

app_option = click.option("-A", "--app", "app_path", metavar="MODULE:APP", help="Where your Potatoq app is.")


def named_app(app_path: str | None = None) -> str:
    """`-A` may come before the command or after it."""
    if path := app_path or click.get_current_context().find_root().params.get("app_path"):
        return str(path)
    raise click.UsageError("Say where your Potatoq app is, as in -A shop.tasks:app.")


@contextmanager
def short_errors() -> Iterator[None]:
    """Our errors name their own fix, and a traceback would bury it."""
    try:
        yield
    except PotatoqError as error:
        raise click.ClickException(str(error)) from None


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@app_option
@click.option("-Q", "--queues", multiple=True, metavar="A,B", help="Serve only these queues.  [default: all]")
@click.option("-c", "--concurrency", metavar="SLOTS", help="Jobs at once in each process.  [default: 10]")
@click.option("--processes", metavar="N", help="Processes that run jobs.  [default: the available CPUs]")
@click.option("-l", "--loglevel", "--log-level", type=_LEVELS, default="INFO", show_default=True)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "--health-port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve /livez, /readyz and /metrics."
)
@click.option("--health-host", default="127.0.0.1", metavar="ADDRESS", show_default=True)
@click.option("--reload", is_flag=True, help="Restart when a Python file under this folder changes.")
@click.option("--burst", is_flag=True, help="Exit once nothing is ready or running.")
@click.option("--max-tasks-per-child", metavar="N", help="Replace a process after this many jobs.")
@click.option(
    "--max-memory-per-child", metavar="SIZE", help="Replace a process past this size, such as 500MB."
)
@click.option("--shutdown-timeout", metavar="SECONDS", help="How long a stop waits for jobs.  [default: 25]")
@click.option("-B", "--beat/--no-beat", default=True, help="Also fire schedules.  [default: yes]")
@click.option("-O", "optimization", type=click.Choice(["fair"]), hidden=True, expose_value=False)
@click.option("--prefetch-multiplier", type=click.Choice(["1"]), hidden=True, expose_value=False)
def worker(
    app_path: str | None,
    queues: tuple[str, ...],
    loglevel: str,
    log_format: str,
    health_host: str,
    health_port: int | None,
    burst: bool,
    reload: bool,
    beat: bool,
    **flags: Any,
) -> None:
    """Run jobs until SIGTERM or Ctrl-C."""
    if burst and reload:
        raise click.UsageError("--burst exits when the work is done, and --reload stays. Choose one.")
    with short_errors():
        settings = {f"worker_{name}": value for name, value in flags.items() if value is not None}
        served = values.labels("--queues", ",".join(queues))
        health = None if health_port is None else (health_host, health_port)
        launch = Launch(
            named_app(app_path), served, settings, loglevel.upper(), burst, beat, log_format, health
        )
        if sys.platform == "win32":
            raise ConfigurationError(
                "The worker needs Linux or macOS. On Windows, run it in WSL or a container."
            )
        if reload:
            _run_and_reload(launch)
        else:
            _start(launch).run()


def _run_and_reload(launch: Launch) -> None:
    reloader = Reloader()
    try:
        supervisor = _start(launch)
    except Exception as error:
        reloader.wait_for_fix(error)
    else:
        reloader.watch(supervisor.drain)
        supervisor.run()
        if supervisor.signalled:
            return
    reloader.restart()


def _start(launch: Launch) -> Supervisor:
    _start_fork_server(launch.app_path)
    with collector_paused():
        app = launch.load()

        processes = app.conf.worker_processes or available_cpus()
        supervisor = Supervisor(app, launch, processes)
    health_url = None
    if launch.health:
        health = Health(app, supervisor, *launch.health)
        health.start()
        health_url = health.url
    if app.conf.broker:
        log_warnings(app)  # before the worker registers, since a missing extra ends it here
    supervisor.keeper.start()
    _show_banner(app, launch, processes, health_url)
    return supervisor


def _start_fork_server(app_path: str) -> None:
    """Before this process loads the app, so that the two imports overlap."""
    os.environ[PRELOAD] = app_path
    forkserver.set_forkserver_preload(["potatoq_sa.worker.template"])
    forkserver.ensure_running()


def _show_banner(app: Potatoq, launch: Launch, processes: int, health_url: str | None) -> None:
    title = f"potatoq_sa worker for {app.name}"
    rows = {
        "database": app.database.name,
        "broker": app.conf.broker and Address.parse(app.conf.broker, app.name).name,
        "queues": ", ".join(launch.queues) or "all",
        "slots": f"{app.conf.worker_concurrency} in "
        + (f"each of {processes} processes" if processes > 1 else "one process"),
        "health": health_url,
        "tasks": ", ".join(sorted(app.tasks))
        or "none: name their modules in include= or autodiscover_tasks()",
    }
    if launch.log_format == "json":
        logging.getLogger("potatoq_sa").info(title, extra={"worker": {k: v for k, v in rows.items() if v}})
    else:
        wrap = textwrap.TextWrapper(
            100, subsequent_indent=" " * 12, break_long_words=False, break_on_hyphens=False
        )
        click.echo("\n".join([title, *(wrap.fill(f"  {k:<10}{v}") for k, v in rows.items() if v)]), err=True)
