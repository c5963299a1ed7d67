"""The fixtures. They import the library only when a test asks for one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from potatoq_sa.api.app import Potatoq
    from potatoq_sa.testing.jobs import JobsFixture


@pytest.fixture
def potatoq_app() -> Potatoq:
    """The app that `jobs` looks at: the one made last. Override this fixture to name another."""
    from potatoq_sa.api.registry import current_app
    from potatoq_sa.model.exceptions import ConfigurationError

    try:
        return current_app()
    except ConfigurationError:
        raise ConfigurationError(
            "The jobs fixture found no app. Import the module that calls Potatoq() in conftest.py, "
            "or define a potatoq_app fixture that returns it."
        ) from None


@pytest.fixture
def jobs(potatoq_app: Potatoq) -> Iterator[JobsFixture]:
    """Check which jobs are enqueued, and run them inside the test."""
    from potatoq_sa.testing.jobs import JobsFixture
    from potatoq_sa.testing.transaction import sqlite_savepoints

    # A job that went to a broker, or ran at once, would have no row to look at.
    settings = {name: potatoq_app.conf[name] for name in ("broker", "task_always_eager")}
    in_use = {name: value for name, value in settings.items() if value}
    potatoq_app.conf.update({name: None if name == "broker" else False for name in in_use})
    with sqlite_savepoints():
        yield JobsFixture(potatoq_app)
    potatoq_app.conf.update(in_use)
