"""The app. It only wires the parts together."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from types import ModuleType
from typing import Any, Unpack

from potatoq_sa import enqueue
from potatoq_sa.api import loading
from potatoq_sa.api.declaring import Declare
from potatoq_sa.api.dispatch import Dispatch, Table
from potatoq_sa.api.events import Events
from potatoq_sa.api.hooks import Hooks
from potatoq_sa.api.jobs import Jobs
from potatoq_sa.api.registry import Registry, make_current
from potatoq_sa.api.result import AsyncResult
from potatoq_sa.api.results import Results
from potatoq_sa.api.schedules import Schedules
from potatoq_sa.model import values
from potatoq_sa.model.call import CallKeywords, check_call
from potatoq_sa.model.exceptions import ConfigurationError
from potatoq_sa.model.record import Progress
from potatoq_sa.model.settings import Settings
from potatoq_sa.store.database import Database
lazy from potatoq_sa.api.brokered import Brokered
lazy from potatoq_sa.migrations import migrate
lazy from potatoq_sa.worker.eager import Eager
lazy from potatoq_sa.worker.embedded import embedded


class Potatoq:
    """`name` tells this service's jobs from those of others in the same database."""

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = values.short_label("The app's name", name)
        if self.name in ("__main__", "__mp_main__"):
            raise ConfigurationError(
                "The app's name must be the same in every process, and __name__ isn't. Write it out, "
                'as in Potatoq("shop").'
            )
        self.tasks = Registry(self)
        self.task = Declare(lambda: self, self.tasks.add)
        self.results = Results(self)
        self.jobs = Jobs(self)
        self.schedules = Schedules(self)
        self.periodic = self.schedules.periodic
        self.events = Events(self)
        self.publish = self.events.publish
        self.apublish = self.events.apublish
        self.progress: dict[int, Progress] = {}  # the latest of each running job, until the worker writes it

        self.hooks = Hooks()
        self.around_task = self.hooks.around_task
        self.on_enqueue = self.hooks.on_enqueue
        self.on_dead = self.hooks.on_dead
        self.on_process_start = self.hooks.on_process_start
        self.on_process_stop = self.hooks.on_process_stop
        self.carry = self.hooks.carry

        self.flask_app: Any = None
        self._packages: list[tuple[str, str]] = []
        self._opening = threading.RLock()
        self._database: Database | None = None
        self._destination: enqueue.Destination | None = None
        self.conf = Settings(os.environ, self._setting_changed)
        self.conf.update(settings)
        make_current(self)

    def __repr__(self) -> str:
        return f"<Potatoq {self.name}>"

    # Setting up

    def config_from_object(self, source: object, namespace: str | None = None) -> None:
        """Take settings from a dict, a module, a class, or the import path of one."""
        self.conf.update_from(loading.import_object(source) if isinstance(source, str) else source, namespace)

    def autodiscover_tasks(self, packages: Iterable[str], related_name: str = "tasks") -> None:
        """Have workers import each package's `tasks` module, where it has one."""
        self._packages += [(package, related_name) for package in values.labels("packages", packages)]

    def import_tasks(self) -> None:
        for module in self.conf.include:
            loading.import_module(module)
        for package, module in self._packages:
            loading.import_module(package)
            loading.import_if_present(f"{package}.{module}")

    def init_flask(self, flask_app: Any) -> None:
        """Run each job in an application context of `flask_app`."""
        self.flask_app = flask_app
        flask_app.extensions["potatoq_sa"] = self

    def migrate(self) -> None:
        """Create or upgrade the queue's tables. It is safe to run from several processes at once."""
        migrate(self.database)

    # Jobs

    def send_task(
        self,
        name: str,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        using: Any = None,
        **options: Unpack[CallKeywords],
    ) -> AsyncResult:
        """Enqueue by name, for whichever worker on this database knows the task."""
        return Dispatch.one(self.tasks.foreign(name), args, kwargs, check_call(options)).send(using)[0]

    def AsyncResult(self, id: object) -> AsyncResult:
        return AsyncResult(values.label("A job's id", str(id)), self)

    def worker(
        self, *, queues: str | Sequence[str] = (), concurrency: int | None = None, beat: bool = True
    ) -> AbstractAsyncContextManager[None]:
        """Run a worker on this event loop, for as long as the `async with` block lasts."""
        return embedded(self, queues, concurrency, beat)

    # Connections

    @property
    def database(self) -> Database:
        if self._database is None:
            with self._opening:
                self._database = self._database or Database(self._database_source(), self.conf.schema)
        return self._database

    def _database_source(self) -> Any:
        source = self.conf.database or enqueue.bound_engine()
        if source is None:
            raise ConfigurationError(
                f"{self.name} has no database. Pass Potatoq(database=URL), set POTATOQ_DATABASE, "
                "or call bind_session() on a session that has an engine. Flask-SQLAlchemy's has none until "
                "your app factory has run, so point -A at a module that calls it."
            )
        return getattr(source, "sync_engine", source)

    @property
    def destination(self) -> enqueue.Destination:
        if self._destination is None:
            with self._opening:
                self._destination = self._destination or self._open_destination()
        return self._destination

    def _open_destination(self) -> enqueue.Destination:
        if self.conf.task_always_eager:
            return Eager(self)
        if self.conf.broker:
            return Brokered(self)
        return Table(self)

    def close(self) -> None:
        """Close the library's own connections. They open again on the next use."""
        database, destination = self._database, self._destination
        self._database = self._destination = None
        if destination:
            destination.close()
        if database:
            database.close()

    def _setting_changed(self, name: str) -> None:
        self.tasks.forget_plans()
        if name in ("database", "broker", "schema", "outbox", "task_always_eager"):
            self.close()


def load_app(path: str) -> Potatoq:
    """The app that `-A` names, with its tasks imported."""
    loading.search_working_directory()
    found = loading.import_object(path)
    if isinstance(found, ModuleType):
        if not any(isinstance(value, Potatoq) for value in vars(found).values()):
            found = loading.import_if_present(f"{found.__name__}.celery") or found  # as Celery's -A does
        apps = {id(value): value for value in vars(found).values() if isinstance(value, Potatoq)}
        if len(apps) != 1:
            raise ConfigurationError(f"{path} has {len(apps)} Potatoq apps. Name one, as in -A module:app.")
        found = apps.popitem()[1]
    if not isinstance(found, Potatoq):
        raise ConfigurationError(f"{path} is a {type(found).__name__}. {loading.NAME_THE_APP}")
    make_current(found)
    found.import_tasks()
    return found
