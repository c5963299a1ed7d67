"""Sends for one event loop, on a thread. Jobs that come during a send go together in the next."""

import asyncio
import threading
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple
from weakref import WeakKeyDictionary

from potatoq_sa.enqueue.parcel import Destination, Jobs
from potatoq_sa.store.errors import is_bad_data

_MAX_PAYLOAD = 16_000  # a larger job may be refused for its size, and would keep the others waiting


class _Errand(NamedTuple):
    parcel: Jobs
    done: asyncio.Future[None]


class _Courier:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._lock = threading.Lock()
        self._waiting: list[_Errand] = []
        self._is_out = False

    def take(self, errand: _Errand) -> None:
        with self._lock:
            if not self._is_out:
                errand.done.get_loop().run_in_executor(None, copy_context().run, self._run)
                self._is_out = True
            self._waiting.append(errand)

    def _run(self) -> None:
        while True:
            with self._lock:
                errands, self._waiting = self._waiting, []
                self._is_out = bool(errands)
            if not errands:
                return
            self._deliver(errands)

    def _deliver(self, errands: list[_Errand]) -> None:
        failure = None
        try:
            self._destination.send([job for errand in errands for job in errand.parcel.jobs])
        except BaseException as error:  # if the thread ended here, every later call would wait for ever
            if len(errands) > 1 and is_bad_data(error):  # only its own caller should hear of it
                for errand in errands:
                    self._deliver([errand])
                return
            failure = error
        with suppress(RuntimeError):  # the loop has closed
            errands[0].done.get_loop().call_soon_threadsafe(_report, errands, failure)


def _report(errands: list[_Errand], failure: BaseException | None) -> None:
    for _, done in errands:
        if done.cancelled():
            continue
        if failure:
            done.set_exception(failure)
        else:
            done.set_result(None)


_couriers: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Destination, _Courier]] = WeakKeyDictionary()


def can_carry(parcel: Jobs) -> bool:
    jobs = parcel.jobs
    return parcel.destination.only_stores and len(jobs) == 1 and len(jobs[0].payload) <= _MAX_PAYLOAD


def send(parcel: Jobs) -> asyncio.Future[None]:
    """Cancelling the future doesn't stop the send."""
    loop, destination = asyncio.get_running_loop(), parcel.destination
    couriers = _couriers.setdefault(loop, {})
    if destination not in couriers:
        couriers[destination] = _Courier(destination)
    couriers[destination].take(errand := _Errand(parcel, loop.create_future()))
    return errand.done
