"""`--reload`: when a Python file changes, the worker stops warmly and runs its own command again."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from potatoq_sa.model.exceptions import PotatoqError

log = logging.getLogger("potatoq_sa")

_INTERVAL = 0.4
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}


class Reloader:
    """Make it before the app is imported, so that no edit goes unseen."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._environment = dict(os.environ)  # without what the app adds, say from a .env file
        self._seen = self._look()

    def watch(self, stop: Callable[[], None]) -> None:
        def stop_on_change() -> None:
            log.info("%s changed. Reloading.", self._next_change())
            stop()

        threading.Thread(target=stop_on_change, name="potatoq reload", daemon=True).start()

    def wait_for_fix(self, error: Exception) -> None:
        if isinstance(error, PotatoqError):
            print(f"Error: {error}", file=sys.stderr)
        else:
            traceback.print_exception(error)
        print("Waiting for a file to change.", file=sys.stderr)
        self._next_change()

    def restart(self) -> NoReturn:
        with suppress(ChildProcessError):  # the fork server of the run before is still our child
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        logging.shutdown()
        sys.stdout.flush()
        os.chdir(self._folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)

    def _next_change(self) -> str:
        while not (changed := self._look() ^ self._seen):
            time.sleep(_INTERVAL)
        return os.path.relpath(min(changed)[0], self._folder)

    def _look(self) -> set[tuple[str, int]]:
        found = set()
        for folder, folders, files in os.walk(self._folder):
            folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_SOURCE]
            for name in files:
                if name.endswith(".py") and name[0] != ".":
                    with suppress(OSError):  # an editor may be replacing it
                        found.add((path := os.path.join(folder, name), os.stat(path).st_mtime_ns))
        return found
