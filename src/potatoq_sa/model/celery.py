"""Celery's options and settings that we have no use for. One is accepted only if it asks for what we do."""

from typing import Any

from potatoq_sa.model.exceptions import ConfigurationError

_JSON = ("json", "application/json")
_ALWAYS: dict[str, tuple[Any, ...]] = {
    "acks_late": (True,),
    "acks_on_failure_or_timeout": (True,),
    "reject_on_worker_lost": (True,),
    "track_started": (True,),
    "store_errors_even_if_ignored": (True,),
    "create_missing_queues": (True,),
    "typing": (True,),
    "serializer": _JSON,
    "result_serializer": _JSON,
    "accept_content": _JSON,
    "result_accept_content": _JSON,
    "result_extended": (True,),
    "enable_utc": (True,),
    "broker_connection_retry": (True,),
    "broker_connection_retry_on_startup": (True,),
    "worker_prefetch_multiplier": (1,),
    "worker_hijack_root_logger": (False,),
}

_RESULTS = "Results are kept in the queue's database, so remove it."
_EVENTS = "The dashboard and the metrics need no events, so remove it."
_ADVICE = {
    "backend": _RESULTS,
    "result_backend": _RESULTS,
    "retry_kwargs": "Give max_retries= and default_retry_delay= directly.",
    "base": "Use @app.around_task and @app.on_dead in place of a base class.",
    "task_queues": "Queues need no declaring, so remove it.",
    "worker_send_task_events": _EVENTS,
    "task_send_sent_event": _EVENTS,
    "broker_transport_options": "There is no visibility timeout to tune, so remove it.",
}
_ON_THE_TASK = "Give it to @app.task instead."
_CALL_ADVICE = {
    **dict.fromkeys(("time_limit", "soft_time_limit", "ignore_result"), _ON_THE_TASK),
    **dict.fromkeys(("retry", "retry_policy"), "A send that fails raises OperationalError, so remove it."),
    **dict.fromkeys(("exchange", "routing_key"), "Give queue= instead."),
}


def accepts(name: str, value: Any) -> bool:
    """False for a name that Celery doesn't have either; an error for a value that we can't honour."""
    allowed = _ALWAYS.get(name.removeprefix("task_"))
    if allowed is None:
        return False
    items = value if isinstance(value, list | tuple | set) else [value]
    if not all(str(item).strip().lower() in [str(each).lower() for each in allowed] for item in items):
        raise ConfigurationError(f"{name}={value!r} isn't supported: it is always {allowed[0]!r}. Remove it.")
    return True


def is_known(name: str) -> bool:
    return name.removeprefix("task_") in _ALWAYS or name in _ADVICE


def call_advice(name: str) -> str:
    return f" {_CALL_ADVICE[name]}" if name in _CALL_ADVICE else ""


def advice(name: str) -> str:
    return f" {_ADVICE[name]}" if name in _ADVICE else ""
