"""What the dialects of database servers share about making and keeping connections."""

import select
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Engine, ExceptionContext, event

from potatoq_sa.store.errors import is_refusal_to_write

_capturing: ContextVar[bool] = ContextVar("potatoq_capturing", default=False)


class _Captured(Exception):
    """Carries the arguments with which an engine was about to connect."""


def _capture(dialect: object, record: object, positional: list[Any], parameters: dict[str, Any]) -> None:
    if _capturing.get():
        raise _Captured(positional, parameters)


def imitate(model: Engine, connect: Callable[[list[Any], dict[str, Any]], Any]) -> Callable[[], Any]:
    """A creator that calls `connect` with the engine's arguments, after its `do_connect` listeners.

    If the engine makes connections by itself, the creator returns one of those; or None, if they are async.
    """
    if not event.contains(model, "do_connect", _capture):
        event.listen(model, "do_connect", _capture)

    def create() -> Any:
        token = _capturing.set(True)
        try:
            return model.pool._invoke_creator(None)  # type: ignore[arg-type]
        except _Captured as captured:
            return connect(*captured.args)
        except Exception:
            if not model.dialect.is_async:
                raise
            return None
        finally:
            _capturing.reset(token)

    return create


def drop_read_only_connections(context: ExceptionContext) -> None:
    """After a failover the old primary may still answer, while its name already leads to the new one."""
    if is_refusal_to_write(context.original_exception):
        context.is_disconnect = True


def has_hung_up(socket: int) -> bool:
    """An idle connection has something to read only if the server has left."""
    if not hasattr(select, "poll"):  # Windows; elsewhere `select` fails on high descriptors
        return bool(select.select([socket], [], [], 0)[0])
    poller = select.poll()
    poller.register(socket, select.POLLIN)
    return bool(poller.poll(0))
