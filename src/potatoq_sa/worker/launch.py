"""What the command line asked for. Every process of the worker loads the app from this."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

# Lazy, so that the fork server's imports overlap with these.
lazy from potatoq_sa.api.app import Potatoq, load_app
lazy from potatoq_sa.worker import logs

PRELOAD = "_POTATOQ_PRELOAD"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports make many objects and little garbage, and looking for it takes a tenth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass(frozen=True)
class Launch:
    app_path: str
    queues: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    log_level: str = "INFO"
    burst: bool = False
    beat: bool = True
    log_format: str = "text"
    health: tuple[str, int] | None = None  # host and port

    def load(self) -> Potatoq:
        app = load_app(self.app_path)
        app.conf.update(self.settings)
        logs.configure(app, self.log_level, self.log_format)
        return app
