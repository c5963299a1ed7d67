"""Sending on the library's own connection: now, or once a transaction is out of the way."""

import asyncio
import contextvars
import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary, finalize

from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from potatoq_sa.enqueue import courier
from potatoq_sa.enqueue.ending import Ending
from potatoq_sa.enqueue.parcel import Jobs, Parcel, merge
from potatoq_sa.enqueue.sqlite_lock import blocker_of
from potatoq_sa.model.exceptions import EnqueueAfterCommitError, OperationalError

RETRY_SECONDS = 1.0

log = logging.getLogger("potatoq_sa")


def send_now(parcel: Parcel) -> None:
    if _put_off(parcel):
        return
    if in_greenlet() and isinstance(parcel, Jobs) and courier.can_carry(parcel):
        await_only(courier.send(parcel))
    else:
        _off_the_loop(parcel.send)


def after_commit(parcels: Sequence[Parcel]) -> None:
    """Never raises: the caller's data is committed, and an error here would say that it is not."""
    for parcel in merge(parcel for parcel in parcels if parcel.written):
        if isinstance(parcel, Jobs):
            parcel.announce()
    _send_or_log([parcel for parcel in parcels if not parcel.written and not _put_off(parcel)])


class _Backlog:
    """Parcels that wait for a SQLite transaction to release the write lock, whichever way it ends."""

    def __init__(self, blocker: Ending) -> None:
        self.parcels: list[Parcel] = []
        self._if_abandoned = finalize(blocker, _send_from_collector, self.parcels)

    def __call__(self, committed: bool) -> None:
        self._if_abandoned.detach()
        # An async caller can wait its turn off the loop. Putting it off again could go on for ever.
        _send_or_log([parcel for parcel in self.parcels if in_greenlet() or not _put_off(parcel)])


_backlogs: WeakKeyDictionary[Ending, _Backlog] = WeakKeyDictionary()


def _put_off(parcel: Parcel) -> bool:
    while (blocker := blocker_of(parcel)) is not None:
        with blocker.lock:
            if blocker.over:
                continue
            if blocker not in _backlogs:
                _backlogs[blocker] = _Backlog(blocker)
                blocker.afterwards.append(_backlogs[blocker])
            _backlogs[blocker].parcels.append(parcel)
            return True
    return False


def _send_from_collector(parcels: list[Parcel]) -> None:
    """The lock outlasts this call, and the collector may have interrupted anything: use another thread."""
    if threading.main_thread().is_alive() and not sys.is_finalizing():
        threading.Thread(target=_send_or_log, args=(parcels,), name="potatoq-send").start()
        return
    for parcel in merge(parcels):
        _log_loss(parcel, OperationalError("the process ended with a SQLite transaction still open"))


def _send_or_log(parcels: Sequence[Parcel]) -> None:
    def send_each() -> None:
        deadline = time.monotonic() + RETRY_SECONDS
        for parcel in merge(parcels):
            try:
                _send_with_retries(parcel, deadline)
            except Exception as error:
                _log_loss(parcel, error)

    if parcels:
        _off_the_loop(send_each)


def _send_with_retries(parcel: Parcel, deadline: float) -> None:
    pause = 0.05
    while True:
        try:
            return parcel.send()
        except OperationalError:
            left = deadline - time.monotonic()
            if left <= 0:
                raise
        time.sleep(min(pause, left))
        pause *= 2


def _log_loss(parcel: Parcel, cause: Exception) -> None:
    jobs = parcel.jobs if isinstance(parcel, Jobs) else ()
    message = f"The transaction has ended, but sending afterwards failed: {cause}"
    error = EnqueueAfterCommitError(message, [job.id for job in jobs])
    error.__cause__ = cause
    if not jobs:
        log.error("A change to the queue's tables was not saved.", exc_info=error)
    for job in jobs:
        task, queue = job.stream.task, job.stream.queue
        details = {"task_name": task, "task_id": job.id, "queue": queue}
        log.error(
            "Task %r (id %r, queue %r) was not sent.", task, job.id, queue, exc_info=error, extra=details
        )


def _off_the_loop(blocking: Callable[[], None]) -> None:
    if not in_greenlet():
        return blocking()
    # Submitted at once and shielded, so that cancelling the caller can't lose a committed job.
    loop = asyncio.get_running_loop()
    try:
        running = loop.run_in_executor(None, contextvars.copy_context().run, blocking)
    except RuntimeError:  # the loop or the interpreter is shutting down, and takes no more work
        return blocking()
    return await_only(asyncio.shield(running))
