"""Users' hooks, and the context variables that travel with a job."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from potatoq_sa.api.request import Request
from potatoq_sa.model.codec import decode_value, encode_value
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.job import Meta, Stream

log = logging.getLogger("potatoq_sa")


_UNSET = object()


class Enqueued(NamedTuple):
    """One call of `delay()` or `delay_many()`. What a hook puts in `headers` reaches `request.headers`."""

    task: str
    queue: str
    ids: Sequence[str]
    headers: dict[str, str]


class Hooks:
    def __init__(self) -> None:
        self.around: list[Callable[[Request], AbstractContextManager[Any]]] = []
        self.enqueue: list[Callable[[Enqueued], object]] = []
        self.dead: list[Callable[[Request, Exception], object]] = []
        self.process_start: list[Callable[[], object]] = []
        self.process_stop: list[Callable[[], object]] = []
        self.carried: dict[str, ContextVar[Any]] = {}

    def around_task[H: Callable[[Request], Iterator[Any] | AbstractContextManager[Any]]](self, hook: H) -> H:
        """Wrap every attempt, sync or async, in a context manager. A generator function will do."""
        manager: Any = contextmanager(hook) if inspect.isgeneratorfunction(hook) else hook
        self.around.append(_sync(manager))
        return hook

    def on_enqueue[H: Callable[[Enqueued], object]](self, hook: H) -> H:
        """Call it in the caller, at `delay()`. If it raises, nothing is enqueued."""
        self.enqueue.append(_sync(hook))
        return hook

    def on_dead[H: Callable[[Request, Exception], object]](self, hook: H) -> H:
        """Call it in the worker, once a job is on record as dead."""
        self.dead.append(_sync(hook))
        return hook

    def on_process_start[H: Callable[[], object]](self, hook: H) -> H:
        """Call it in each process that runs jobs, before the first."""
        self.process_start.append(_sync(hook))
        return hook

    def on_process_stop[H: Callable[[], object]](self, hook: H) -> H:
        self.process_stop.append(_sync(hook))
        return hook

    def carry(self, *variables: ContextVar[Any]) -> None:
        """Send these variables from `delay()` into the task, and put them on log records by name."""
        for variable in variables:
            if not isinstance(variable, ContextVar):
                raise ConfigurationError(f"carry() takes ContextVar objects, not {variable!r}.")
            _add_to_log_records(variable)
            self.carried[variable.name] = variable

    def meta_for(
        self, stream: Stream, ids: Sequence[str], headers: Mapping[str, str] | None, meta: Meta | None
    ) -> str | None:
        if not (meta or headers or self.enqueue or self.carried):
            return None
        meta = meta or Meta()
        meta.headers = dict(headers or {})
        for name, variable in self.carried.items():
            if (value := variable.get(_UNSET)) is not _UNSET:
                meta.context[name] = encode_value(value, f"the context variable {name!r}")
        for hook in self.enqueue:
            hook(Enqueued(stream.task, stream.queue, ids, meta.headers))
        meta.headers = {str(name): str(value) for name, value in meta.headers.items()}
        return meta.dump()

    def restore(self, meta: Meta) -> None:
        for name in meta.context.keys() & self.carried.keys():
            self.carried[name].set(decode_value(meta.context[name]))


def call_each(hooks: Sequence[Callable[..., object]], *args: object) -> None:
    """For hooks that report on what has already happened, and so can't be allowed to undo it."""
    for hook in hooks:
        try:
            hook(*args)
        except Exception:
            log.exception("The hook %r failed.", hook)


def _sync(hook: Any) -> Any:
    inner = inspect.unwrap(hook)
    if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
        raise ConfigurationError(f"The hook {hook.__name__} is async, and would never be awaited. Use def.")
    return hook


class _RecordFields(dict[str, Any]):
    """Hides carried names from `in`, since logging refuses `extra=` for a name that a record has."""

    def __contains__(self, name: object) -> bool:
        return name not in _logged and super().__contains__(name)


_logged: dict[str, ContextVar[Any]] = {}


def _add_to_log_records(variable: ContextVar[Any]) -> None:
    if variable.name in vars(logging.LogRecord("", 0, "", 0, "", (), None)):
        raise ConfigurationError(f"Log records already have a {variable.name!r}. Rename the variable.")
    if not _logged:
        make_record = logging.getLogRecordFactory()

        def with_variables(*args: Any, **kwargs: Any) -> logging.LogRecord:
            record = make_record(*args, **kwargs)
            carried = {name: each.get(None) for name, each in _logged.items()}
            record.__dict__ = _RecordFields(carried, **record.__dict__)
            return record

        logging.setLogRecordFactory(with_variables)
    _logged[variable.name] = variable
