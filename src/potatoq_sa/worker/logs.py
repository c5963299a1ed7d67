"""What the worker logs about jobs, and how its lines look."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from contextvars import Context
from datetime import UTC, datetime

from potatoq_sa.api.hooks import call_each
from potatoq_sa.api.request import Request, current_job
from potatoq_sa.model.failure import Failure
from potatoq_sa.model.job import Job, Meta
from potatoq_sa.model.outcomes import Again, Cancelled, Succeeded
from potatoq_sa.store.settling import Death, Finished
lazy from potatoq_sa.api.app import Potatoq

log = logging.getLogger("potatoq_sa")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STANDARD_FIELDS = {*vars(logging.LogRecord("", 0, "", 0, "", (), None)), "message", "asctime", "taskName"}

outcome_listeners: list[Callable[[Sequence[Finished]], None]] = []
"""Told of each batch that this process settles."""


class TextFormatter(logging.Formatter):
    def __init__(self, carried: Sequence[str]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(process)d %(origin)s%(message)s")
        self._carried = carried

    def format(self, record: logging.LogRecord) -> str:
        job = current_job.get()
        origin = [f"{job.stream.task}[{job.id}]"] if job else []
        origin += [
            f"{name}={value}" for name in self._carried if (value := vars(record).get(name)) is not None
        ]
        record.origin = f"{' '.join(origin)}: " if origin else ""
        # An argument or an exception's text must not drive the terminal, or pass for a line of its own.
        text = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", super().format(record))
        return text.replace("\n", "\n  ")


class JsonFormatter(logging.Formatter):
    """One object a line. Carried variables and `extra=` are attributes of the record, and become fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
        }
        if job := current_job.get():
            fields |= _job_fields(job)
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            fields["stack"] = record.stack_info
        for name, value in vars(record).items():
            if name not in _STANDARD_FIELDS and value is not None:
                fields.setdefault(name, _fit_for_json(value))
        return json.dumps(fields, default=str)


def _fit_for_json(value: object) -> object:
    try:
        json.dumps(value, default=str, allow_nan=False)
    except TypeError, ValueError:
        return repr(value)
    return value


def _job_fields(job: Job) -> dict[str, object]:
    stream = job.stream
    return {"task_name": stream.task, "task_id": job.id, "queue": stream.queue, "retries": job.retries}


def configure(app: Potatoq, level: str, style: str = "text") -> None:
    """If the application has set up its own handlers they stay, and JSON only changes their format."""
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter(list(app.hooks.carried)))
    logging.basicConfig(level=level, handlers=[handler])
    log.setLevel(level)
    if style == "json":
        logging.captureWarnings(True)
        for each in logging.root.handlers:
            if isinstance(each, logging.StreamHandler):
                each.setFormatter(JsonFormatter())


def report_outcomes(app: Potatoq, finished: Sequence[Finished]) -> None:
    """Successes are logged at DEBUG: a line for each would cost more than the job."""
    for listener in outcome_listeners:
        listener(finished)
    verbose = log.isEnabledFor(logging.DEBUG)
    for job, outcome in finished:
        if type(outcome) is Succeeded:
            if verbose:
                _log_in_context(app, job, logging.DEBUG, "Succeeded.")
        elif type(outcome) is Cancelled:
            _log_in_context(app, job, logging.INFO, f"Was {outcome.ending}.")
        elif type(outcome) is Again and outcome.failure:
            when = f" in {outcome.when:.1f} s" if isinstance(outcome.when, float) else ""
            _log_in_context(
                app, job, logging.WARNING, f"Will run again{when}, after {outcome.failure.summary}"
            )


def report_deaths(app: Potatoq, deaths: Sequence[Death]) -> None:
    for job, failure in deaths:
        _log_in_context(app, job, logging.ERROR, f"Is dead.\n{failure.traceback.rstrip()}", failure)


def _log_in_context(app: Potatoq, job: Job, level: int, text: str, death: Failure | None = None) -> None:
    def in_context() -> None:
        app.hooks.restore(Meta.load(job.meta))
        log.log(level, "%s[%s]: %s", job.stream.task, job.id, text, extra=_job_fields(job))
        if death and app.hooks.dead:
            call_each(app.hooks.dead, Request.of(job), death.exception())

    Context().run(in_context)
