"""The first and last steps of the supervisor's child processes."""

import fcntl
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection

import anyio

from potatoq_sa.api.hooks import call_each
from potatoq_sa.worker import logs, solos
from potatoq_sa.worker.board import Board
from potatoq_sa.worker.launch import Launch
from potatoq_sa.worker.meters import Meter, TimedBoard
from potatoq_sa.worker.process import Process
lazy from potatoq_sa.api.app import Potatoq


def run_shared(
    launch: Launch, worker: int, board: Board, supervisor: Connection, meter: Meter | None
) -> None:
    if meter:
        board = TimedBoard(board, meter)
        logs.outcome_listeners.append(meter.count)
    with _as_child(launch) as app:

        async def work() -> None:
            await Process(app, worker, launch.queues, board, solos.Solos(app, board, supervisor)).run()

        anyio.run(work, backend_options={"use_uvloop": True})


def run_solo(launch: Launch, line: Connection) -> None:
    with _as_child(launch) as app:
        solos.serve(app, line)


def leave_signals_to_supervisor() -> None:
    """Ctrl-C and systemd signal the whole group. Not SIG_IGN, which tasks' subprocesses inherit."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)


@contextmanager
def _as_child(launch: Launch) -> Iterator[Potatoq]:
    code = 1
    try:
        leave_signals_to_supervisor()
        _die_with_supervisor()
        app = launch.load()
        for hook in app.hooks.process_start:
            hook()
        yield app
        call_each(app.hooks.process_stop)
        code = 0
    except BaseException:
        logging.getLogger("potatoq_sa").critical("This process failed.", exc_info=True)
    finally:
        logging.shutdown()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)  # an ordinary exit would wait for a stuck job's thread


def _die_with_supervisor() -> None:
    """With no heartbeats our jobs will be rescued, and must not still be running here."""
    supervisor = parent_process()
    assert supervisor is not None
    # On Linux, SIGIO ends the process when the pipe closes, even while C code holds the GIL.
    fcntl.fcntl(supervisor.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(supervisor.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def follow() -> None:
        supervisor.join()
        os._exit(1)

    threading.Thread(target=follow, name="potatoq supervisor watch", daemon=True).start()
