"""Options, settings, eager mode and types. Nothing here needs a worker."""

import asyncio
import os
import subprocess
import sys
import textwrap
from datetime import datetime
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker

from potatoq_sa import Potatoq, bind_session, shared_task
from potatoq_sa.api import registry
from potatoq_sa.exceptions import ConfigurationError, EncodeError, SchemaError
from potatoq_sa.model.options import Options
from potatoq_sa.model.outcomes import retry_delay
from potatoq_sa.worker.cpus import available_cpus
from tests.project import ROOT

pytest_plugins = ["tests.bindings"]


def noop():
    pass


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.task(max_retry=3), "Unknown task option 'max_retry'. Did you mean 'max_retries'"),
        (lambda app: app.task(acks_late=False), "always True"),
        (lambda app: app.task(retry_kwargs={}), "Give max_retries="),
        (lambda app: app.task(autoretry_for=("OSError",)), "exception classes"),
        (lambda app: app.task(priority=10**6), "from -32768 to 32767"),
        (lambda app: app.task(queue="a,b"), "no comma"),
        (lambda app: app.task(name="line\nbreak"), "printable"),
        (lambda app: app.task(time_limit=-1), "more than zero"),
        (lambda app: app.task("name"), "Give a name as name="),
        (lambda app: app.task(noop, bind=True), "must take self first"),
        (lambda app: app.task(lambda: (yield)), "generator"),
        (lambda app: [app.task(noop, name="x"), app.task(lambda: 1, aliases="x")], "'x' already names"),
        (lambda app: app.task(noop).apply_async(count_down=1), "Did you mean 'countdown'"),
        (lambda app: app.task(noop).apply_async(eta=datetime(2030, 1, 1)), "no time zone"),
        (lambda app: app.task(noop).apply_async(countdown=float("nan")), "a number of seconds"),
        (lambda app: app.task(noop).delay_many([()], task_id="x"), "one task_id"),
        (lambda app: app.task(noop).delay(), r"database=URL\), set POTATOQ_DATABASE, or call bind_session"),
        (lambda app: app.conf.update(task_serializer="pickle"), "always 'json'"),
        (lambda app: app.conf.update(task_allways_eager=True), "Did you mean 'task_always_eager'"),
        (lambda app: app.conf.update(result_backend="redis://"), "kept in the queue's database"),
        (lambda app: app.conf.update(timezone="Mars/Olympus"), "a time zone"),
        (lambda app: app.conf.update(task_routes={"a": {"que": "b"}}), "Did you mean 'queue'"),
        (lambda app: app.conf.update(database="sqlite://") or app.migrate(), "in-memory"),
        (lambda app: app.conf.update(database="sqlite://shop.db") or app.migrate(), "sqlite:///shop.db"),
        (lambda app: app.on_dead(asyncio.sleep), "never be awaited"),
    ],
)
def test_a_mistake_is_named_with_its_fix(declare, message):
    with pytest.raises(ConfigurationError, match=message):
        declare(Potatoq("shop"))


def test_celerys_options_are_accepted_where_they_ask_for_what_we_do():
    app = Potatoq(
        "shop", task_serializer="json", accept_content=["json"], task_acks_late=True, enable_utc=True
    )
    assert app.task(noop, acks_late=True).name == "tests.test_declaring.noop"


def test_code_wins_over_the_environment_which_is_read_as_people_type_it(monkeypatch):
    for name, value in {
        "DATABASE": ' "sqlite:///from-environment.db" ',
        "TASK_ALWAYS_EAGER": "Yes ",
        "TASK_TIME_LIMIT": "none",
        "TASK_MAX_RETRIES": "7",
        "INCLUDE": "a.tasks, b.tasks,",
        "WORKER_MAX_MEMORY_PER_CHILD": "1.5 GB",
        "BROKER": "",
        "SERVICE_HOST": "set by Kubernetes",
    }.items():
        monkeypatch.setenv(f"POTATOQ_{name}", value)
    conf = Potatoq("shop", task_max_retries=1).conf
    assert (conf.database, conf.broker) == ("sqlite:///from-environment.db", None)
    assert (conf.task_always_eager, conf.task_time_limit, conf.task_max_retries) == (True, None, 1)
    assert (conf.include, conf.worker_max_memory_per_child) == (("a.tasks", "b.tasks"), 1572864)
    assert Potatoq("shop", broker="sqlite:///as-broker.db").conf.database == "sqlite:///as-broker.db"
    monkeypatch.setenv("POTATOQ_DATABSE", "x")
    with pytest.raises(ConfigurationError, match=r"POTATOQ_DATABSE.*Did you mean 'database'"):
        Potatoq("shop")


@pytest.mark.parametrize("typed", ["{}", '"{}"', " '{}'\r"])
def test_every_kind_of_setting_may_keep_its_quotes_in_the_environment(monkeypatch, typed):
    settings = {
        "task_queue": ("mail", "mail"),
        "schema": ("jobs", "jobs"),
        "worker_concurrency": ("5", 5),
        "outbox": ("false", False),
        "timezone": ("Europe/Berlin", "Europe/Berlin"),
        "include": ('["a", "b"]', ("a", "b")),
        "task_routes": ('{"shop.*": {"queue": "q"}}', {"shop.*": {"queue": "q"}}),
        "task_priority": ("", 0),
    }
    for name, (given, _) in settings.items():
        monkeypatch.setenv(f"POTATOQ_{name.upper()}", typed.format(given))
    conf = Potatoq("shop").conf
    assert [conf[name] for name in settings] == [value for _, value in settings.values()]
    monkeypatch.setenv("POTATOQ_INCLUDE", typed.format("[a, b]"))
    with pytest.raises(ConfigurationError, match=r"POTATOQ_INCLUDE.*as JSON"):
        Potatoq("shop")


def test_declaring_a_task_evaluates_none_of_its_annotations():
    evaluated = []

    @Potatoq("shop", task_always_eager=True).task(bind=True)
    def task(self: Undefined, n: evaluated.append("n") or int) -> Undefined:  # noqa: F821
        return n

    assert not evaluated
    assert task.delay(7).get() == 7
    with pytest.raises(TypeError, match="annotated int"):
        task.delay("7")


def test_settings_reach_tasks_that_were_declared_earlier():
    app = Potatoq("shop")
    task, own = app.task(noop), app.task(noop, name="own", max_retries=1)
    assert task.max_retries == 3
    app.config_from_object(SimpleNamespace(task_max_retries=9, SECRET_KEY="not ours"))
    app.config_from_object({"CELERY_TASK_DEFAULT_QUEUE": "main", "DEBUG": True}, namespace="CELERY")
    assert (task.max_retries, own.max_retries, task.plan.stream.queue) == (9, 1, "main")


def test_back_off_doubles_with_jitter_up_to_its_cap():
    for retries, most in [(0, 1), (3, 8), (5000, 600)]:
        delays = {retry_delay(Options(), retries) for _ in range(50)}
        assert len(delays) > 1 and all(most / 2 <= delay <= most for delay in delays)
    assert retry_delay(Options(retry_backoff=5, retry_jitter=False), 2) == 20
    assert retry_delay(Options(default_retry_delay=30), 2) == 30


def test_a_missing_schema_names_the_command(database_url):
    app = Potatoq("shop", database=database_url)
    with pytest.raises(SchemaError, match="module:app migrate"):
        app.task(noop).delay()
    app.close()


def test_eager_mode_needs_no_database_and_still_waits_for_the_commit(monkeypatch):
    monkeypatch.setattr(registry, "_shared", {})
    ran = []

    @shared_task(bind=True, autoretry_for=(OSError,))
    async def flaky(self, n: int) -> int:
        ran.append(n)
        if not self.request.retries:
            raise OSError
        return 10 // n

    app = Potatoq("shop", task_always_eager=True)
    assert flaky.delay(5).get(5) == 2
    assert flaky.delay(0).state == "FAILURE"
    with pytest.raises(EncodeError):
        flaky.delay("five")

    ran.clear()
    with bind_session(sessionmaker(create_engine("sqlite://")))() as session:
        session.execute(text("SELECT 1"))
        flaky.delay_on_commit(1)
        session.rollback()
        session.execute(text("SELECT 1"))
        result = flaky.delay_on_commit(2)
        assert not ran
        session.commit()
    assert (result.get(5), ran) == (5, [2, 2])

    app.conf.task_eager_propagates = True
    with pytest.raises(ZeroDivisionError):
        flaky.delay(0)


def test_the_process_count_follows_the_containers_quota(tmp_path):
    (tmp_path / "pod").mkdir()
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "pod" / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "membership").write_text("0::/pod/container\n")
    assert available_cpus(tmp_path, tmp_path / "membership") == 1


def python(source, *flags):
    command = [sys.executable, *flags, "-c", textwrap.dedent(source)]
    environment = {**os.environ, "MYPYPATH": "src"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


def test_a_process_that_only_enqueues_loads_no_worker_or_unix_only_code(sqlite_url):
    Potatoq("shop", database=sqlite_url).migrate()
    done = python(f"""
        import sys
        sys.modules.update(fcntl=None, resource=None, uvloop=None)
        from potatoq_sa import Potatoq
        Potatoq("shop", database={sqlite_url!r}).send_task("x")
        heavy = ("potatoq_sa.worker", "alembic", "redis", "pika", "flask", "rich", "click")
        print([name for name in heavy if name in sys.modules])
    """)
    assert done.stdout == "[]\n", done.stderr


def test_mypy_checks_delay_against_the_function():
    done = python(
        """
        from sqlalchemy.orm import Session
        from potatoq_sa import Potatoq, shared_task
        app = Potatoq("shop")
        @app.task
        def plain(order_id: int) -> None: ...
        @shared_task(bind=True, max_retries=1)
        async def bound(self: object, order_id: int) -> None: ...
        @app.task(transactional=True)
        def atomic(session: Session, order_id: int) -> None: ...
        plain.delay(1); bound.delay(order_id=1); atomic.delay(1)
        plain.delay("1")
        bound.delay()
        atomic.delay(Session(), 1)
        """,
        *("-m", "mypy", "--config-file=", "--follow-imports=silent", "--cache-dir=.mypy_cache/example"),
    )
    lines = {line.split(":")[1] for line in done.stdout.splitlines() if line.startswith("<string>")}
    assert lines == {"12", "13", "14"}, done.stdout + done.stderr
