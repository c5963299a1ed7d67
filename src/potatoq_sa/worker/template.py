"""Imported by the fork server, so that a new process starts with the application already loaded.

The supervisor has threads, which makes it unsafe to fork. The fork server has none.
"""

import gc
import os
from contextlib import suppress

from potatoq_sa.worker.launch import PRELOAD, collector_paused


def _preload(app_path: str) -> None:
    import uvloop  # noqa: F401

    from potatoq_sa.api.app import load_app
    from potatoq_sa.enqueue import renew_every_pool_after_fork
    from potatoq_sa.worker import children

    children.leave_signals_to_supervisor()
    with suppress(Exception):  # the supervisor loads the app too, and reports what is wrong
        app = load_app(app_path)
        _ = app.database  # imports its driver, and connects to nothing
        app.close()
    renew_every_pool_after_fork()
    gc.freeze()


if path := os.environ.pop(PRELOAD, None):
    with collector_paused():
        _preload(path)
