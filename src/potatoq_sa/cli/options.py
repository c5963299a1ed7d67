"""What the commands share: the app, `--json` and the filters."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

import click

from potatoq_sa.model.exceptions import OperationalError
from potatoq_sa.model.filters import STATES
from potatoq_sa.worker.command import app_option, named_app, short_errors

# Lazy, so that --help is quick, and a worker starts its fork server first.
lazy from potatoq_sa.api.app import load_app
lazy from potatoq_sa.api.doctor import UNREACHABLE_FIX

Function = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_AGO = re.compile(r"(\d{1,8})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def with_app(function: Function) -> Function:
    """Pass the app that `-A` names as the first argument, and keep our errors short."""

    @app_option
    @wraps(function)
    def command(app_path: str | None, **options: Any) -> None:
        with short_errors():
            app = load_app(named_app(app_path))
            try:
                function(app, **options)
            except OperationalError as error:
                raise click.ClickException(f"{error}\n{UNREACHABLE_FIX}") from None
            finally:
                app.close()

    return command


def _moment(text: str) -> datetime | timedelta:
    if match := _AGO.fullmatch(text):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"{text!r} is neither an age, as in 90m, nor a time, as in 2030-01-31T08:00."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


_FILTERS = [
    click.option("-s", "--state", metavar="A,B", help=f"Any of {', '.join(STATES)}."),
    click.option("-Q", "--queue", metavar="NAME", help="Jobs of this queue."),
    click.option("-t", "--task", metavar="NAME", help="Jobs of this task."),
    click.option("--since", type=_moment, metavar="TIME", help="An age such as 2h, or an ISO time (UTC)."),
    click.option("--until", type=_moment, metavar="TIME", help="The same, for the end of the period."),
    click.option("-e", "--error", metavar="TEXT", help="Jobs whose error contains this text."),
    click.option("--error-type", metavar="NAME", help="Jobs whose last error is of this class."),
    click.option("--workflow", metavar="ID", help="The steps of this workflow."),
]


def filter_options(function: Function) -> Function:
    for option in reversed(_FILTERS):
        function = option(function)
    return function
