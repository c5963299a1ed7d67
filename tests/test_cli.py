"""The `potatoq-sa` command."""

import json
import os
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import ModuleType
from urllib.request import ProxyHandler, build_opener

import click
import pytest
from click.testing import CliRunner

from potatoq_sa.cli import main, output
from tests.project import count, working
from tests.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite", "mariadb", "mysql")

HOSTILE = "[bold red]x[/] [/nothing] :smile: \x1b[2J\x1b]0;title\x07\x9b\r"
PROGRAMS = {
    "potatoq-sa": [str(Path(sys.executable).with_name("potatoq-sa")), "status"],
    "worker": [sys.executable, "-m", "potatoq_sa.worker", "--burst", "--processes", "1"],
}


@pytest.fixture
def run(app, monkeypatch):
    """Runs a command in this process, on `app`."""
    module = ModuleType("the_shop")
    module.app = app
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, code=0, input=None):
        result = CliRunner().invoke(main, ["-A", "the_shop:app", *words], input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return run


@pytest.fixture
def dead(app):
    @app.task(name="shop.[red]charge")
    def charge(note, password):
        raise ValueError(note)

    with working(app):
        results = charge.delay_many([(HOSTILE, "hush")] * 3)
        wait_until(lambda: app.jobs.count(state="dead").value == 3)
    return [result.id for result in results]


def test_reading_commands_keep_text_as_text_and_secrets_hidden(run, dead):
    for words in (["status"], ["jobs"], ["show", dead[0]]):
        printed = run(*words)
        assert "shop.[red]charge" in printed
        assert r"[bold red]x[/] [/nothing] :smile: \x1b[2J" in printed
        assert printed.replace("\n", "").isprintable()
        assert "hush" not in printed + repr(run(*words, "--json"))
    assert run("status", "--json")["queues"][0]["dead"] == {"value": 3, "capped": False}
    shown = run("show", dead[0], "--json")
    assert shown["args"] == [HOSTILE, "********"]
    assert shown["explanation"].startswith("It died")
    assert "stopped" in run("workers")
    assert run("workers", "--json")[0]["state"] == "stopped"

    page = run("jobs", "--state", "dead", "--since", "1h", "-n", "2", "--json")
    assert f"--cursor {page['next_cursor']}" in run("jobs", "-s", "dead", "-n", "2")
    rest = run("jobs", "--state", "dead", "--cursor", page["next_cursor"], "--json")
    assert sorted(job["id"] for job in page["jobs"] + rest["jobs"]) == dead
    assert run("jobs", "--until", "2001-01-01") == "0 of 0 jobs.\n"
    assert "as in 90m" in run("jobs", "--since", "yesterday", code=2)
    assert "no record" in run("show", "nothing", code=1)


@pytest.mark.parametrize(("columns", "lines"), [(80, 2), (130, 1)])
def test_a_narrow_terminal_cuts_only_the_last_column(monkeypatch, capsys, columns, lines):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.table(["ID", "JOBS", "ERROR"], [("i" * 70, 1234, "long " * 40)])
    printed = click.unstyle(capsys.readouterr().out).splitlines()[-lines:]
    assert printed[0].startswith("i" * 70 + "  1,234")
    assert (len(printed[-1]), printed[-1][-1]) == (columns, "…")


def test_bulk_changes_show_their_count_and_ask_first(app, run, dead):
    assert "Say which jobs" in run("purge", "--yes", code=1)
    assert "task must be" in run("purge", "--task", "", "--yes", code=1)
    assert "Retry 3 jobs?" in run("retry", "--state", "dead", input="n\n", code=1)
    assert "Delete 3 jobs?" in run("purge", "--state", "dead", input="", code=1)
    assert count(app, where="state = 'dead'") == 3
    assert run("retry", dead[0]) == "Retried 1 job.\n"
    assert f"Can't retry {dead[0]}. No worker is running" in run("retry", dead[0], code=1)
    assert "Retried 2 jobs." in run("retry", "--error", "valueerror", input="y\n")
    assert "nothing to retry" in run("retry", "--state", "dead")
    assert run("cancel", dead[0]) == "Cancelled 1 job.\n"
    assert run("purge", "-Q", "default", "--yes") == "Deleted 2 jobs.\n"
    assert count(app) == 0


def test_call_pause_resume_and_doctor(app, run):
    @app.task(name="weekday")
    def weekday(day: date) -> str:
        return f"{day:%A}"

    assert "Did you mean 'weekday'" in run("call", "weekdya", code=1)
    assert "must be JSON" in run("call", "weekday", "--args", "{", code=2)
    assert "day" in run("call", "weekday", "--args", '["never"]', code=1)
    assert count(app) == 0
    id = run("call", "weekday", "--kwargs", '{"day": "2030-01-01"}').strip()

    assert "Did you mean 'default'" in run("pause", "defualt")
    assert "Resumed" in run("resume", "--queue", "defualt")
    assert "wasn't paused" in run("resume", "default")
    assert "Name one queue" in run("pause", code=2)
    assert run("pause", "--task", "weekday") == "Paused the task 'weekday'.\n"
    assert "Paused tasks: weekday" in run("status")
    faults = run("doctor", code=1)
    assert "worker -Q default" in faults
    assert "resume --task weekday" in faults
    run("resume", "--task", "weekday")
    with working(app):
        assert app.AsyncResult(id).get(timeout=30) == "Tuesday"
    assert [finding["fix"] for finding in run("doctor", "--json")] == [None] * 3
    assert app.jobs.get(run("call", "theirs", "--foreign", "--countdown", "60").strip()).state == "scheduled"


def test_schedules_are_listed_and_changed(app, run):
    task = app.task(name="report")(lambda: None)
    assert "no schedules" in run("schedules")
    for name in ("nightly", "weekly"):
        app.schedules.set(name, task.s(), "0 3 * * *")
    assert "--after 'nightly'" in run("schedules", "-n", "1")
    run("schedules", "pause", "nightly")
    assert [each["paused"] for each in run("schedules", "--json")] == [True, False]
    run("schedules", "resume", "nightly")
    assert app.jobs.get(run("schedules", "run", "nightly").strip()).schedule == "nightly"
    assert run("schedules", "remove", "nightly") == "Removed the schedule 'nightly'.\n"
    assert "no schedule 'nightly'" in run("schedules", "remove", "nightly", code=1)
    assert "name" in run("schedules", "pause", code=2)


def test_a_database_that_cant_be_opened_gets_a_fix(app, run, tmp_path):
    app.conf.update(database=f"sqlite:///{tmp_path}/nowhere/shop.db")
    for command in ("status", "doctor"):
        assert "Check the URL" in run(command, code=1)


@pytest.fixture
def shell(tmp_path):
    """Where a real process finds a project, whose database is `url`."""
    (tmp_path / "shop.py").write_text("from potatoq_sa import Potatoq\napp = Potatoq('shop')\n")
    return lambda url: {
        "cwd": tmp_path,
        "env": {**os.environ, "POTATOQ_DATABASE": url},
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_mistake_gets_a_short_error_with_no_password(program, shell, tmp_path):
    empty = f"sqlite:///{tmp_path}/empty.db"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = f"127.0.0.1:{closed.getsockname()[1]}"
        mistakes = [
            (f"postgresql://ann:hush@{refusing}/shop?password=hush", ["-A", "shop:app"], refusing),
            ("ann:hush at nowhere", ["-A", "shop:app"], "URL can't be read"),
            (empty, ["-A", "shop:app"], "migrate"),
            (empty, ["-A", "shpo:app"], "no module 'shpo'"),
            (empty, ["-A", "shop:ap"], "Did you mean 'app'"),
            (empty, ["-A", "shop:app", "--nonsense"], "No such option"),
        ]
        for url, words, cause in mistakes:
            done = subprocess.run([*PROGRAMS[program], *words], timeout=90, check=False, **shell(url))
            assert done.returncode in (1, 2), done.stdout
            assert cause in done.stdout
            assert "hush" not in done.stdout
            assert len(done.stdout.splitlines()) <= 4, done.stdout


def test_the_doctor_prescribes_migrate_and_the_dashboard_then_serves(shell, tmp_path):
    command = [sys.executable, "-m", "potatoq_sa", "-A", "shop"]
    place = shell(f"sqlite:///{tmp_path}/shop.db")
    sick = subprocess.run([*command, "doctor"], check=False, **place)
    assert sick.returncode == 1
    assert "Fix: Run `potatoq-sa -A module:app migrate`" in sick.stdout
    subprocess.run([*command, "migrate"], check=True, **place)
    with subprocess.Popen([*command, "dashboard", "--port", "0"], **place) as server:
        try:
            link = server.stdout.readline().split()[-1]
            assert link.startswith("http://127.0.0.1:")
            with build_opener(ProxyHandler({})).open(link, timeout=60) as reply:
                assert b"shop" in reply.read()
        finally:
            server.kill()


def test_starting_a_worker_loads_neither_rich_nor_flask():
    check = "import sys, potatoq_sa.cli; print({'rich', 'flask', 'alembic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
