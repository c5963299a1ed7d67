"""Metrics, probes, logs and reloading, on real workers."""

import json
import signal
import socket
import sys
from contextvars import copy_context

import pytest

from tests.probing import get, scrape, status
from tests.project import Worker
from tests.servers import Proxy, free_port
from tests.waiting import wait_until

ATTEMPTS = "potatoq_attempts_total"
DURATION = "potatoq_attempt_duration_seconds"


def depths(value):
    states = ("ready", "running", "scheduled", "dead")
    return {state: value("potatoq_queue_jobs", queue="default", state=state) for state in states}


def test_metrics_add_up_over_shared_solo_and_replaced_processes(project):
    tasks, port = project.load("observed"), free_port()
    tasks.quick.delay_many([()] * 12)
    for task in (tasks.solo, tasks.failing, tasks.snoozing):
        task.delay()
    tasks.quick.apply_async(queue='un"served', priority=1)  # a priority keeps it from any broker
    flags = ["-Q", "default", "--max-tasks-per-child", "4", "--health-port", str(port)]
    project.start(*flags, processes=2).ready()

    wait_until(lambda: scrape(port)(f"{DURATION}_count") == 16)
    # The queues' figures are kept for a moment, so an earlier reading may still be served.
    wait_until(lambda: depths(scrape(port)) == {"ready": 0, "running": 0, "scheduled": 1, "dead": 1})
    value = scrape(port)

    assert len({note["pid"] for note in project.notes("quick")}) > 2
    assert value(ATTEMPTS) == 16
    assert value(ATTEMPTS, app="observed", task="quick", outcome="succeeded") == 12
    assert value(ATTEMPTS, task="solo", outcome="succeeded") == 1
    assert value(ATTEMPTS, task="failing", outcome="retried") == 1
    assert value(ATTEMPTS, task="failing", outcome="dead") == 1
    assert value(ATTEMPTS, task="snoozing", outcome="snoozed") == 1
    assert value(f"{DURATION}_sum", task="solo") >= 0.11
    assert [value(f"{DURATION}_bucket", task="solo", le=le) for le in ("0.1", "3600.0")] == [0, 1]
    assert value("potatoq_queue_jobs", queue="default", state="dead") == 1
    assert value("potatoq_queue_jobs", queue="default", state="scheduled") == 1
    assert value("potatoq_queue_jobs", queue='un"served', state="ready") == 1
    assert value("potatoq_queue_lag_seconds", queue='un"served') > 0
    assert value("potatoq_queue_lag_seconds", queue="default") == 0
    assert value("potatoq_worker_slots") == 20

    tasks.crashing.delay()
    wait_until(lambda: scrape(port)(ATTEMPTS, task="crashing", outcome="dead") == 1, 60)
    wait_until(lambda: scrape(port)(ATTEMPTS, task="crashing", outcome="retried") == 3)
    assert scrape(port)(ATTEMPTS, task="quick") == 12


@pytest.mark.backends("postgres")
def test_a_worker_is_alive_but_not_ready_without_its_database_or_while_stopping(project, postgres):
    tasks, port = project.load("observed"), free_port()
    with Proxy(postgres) as proxy:
        url = proxy.url_for(project.settings["database"])
        worker = project.start("--health-port", str(port), database=url, worker_lost_after=3).ready()
        wait_until(lambda: status(port, "/readyz") == 200)
        assert f"health    http://127.0.0.1:{port}" in worker.output
        assert status(port, "/elsewhere") == 404

        proxy.stop()
        wait_until(lambda: status(port, "/readyz") == 503)
        assert status(port, "/livez") == 200
        value = scrape(port)
        assert (value("potatoq_database_up"), value("potatoq_queue_lag_seconds")) == (0, None)

        proxy.start()
        wait_until(lambda: status(port, "/readyz") == 200)
        tasks.gated.delay()
        project.wait_for("start")
        assert scrape(port)("potatoq_worker_running_jobs") == 1
        worker.signal(signal.SIGTERM)
        wait_until(lambda: "stopping" in get(port, "/readyz").text)
        assert (status(port, "/readyz"), status(port, "/livez")) == (503, 200)
        project.open_gate()
        assert worker.wait() == 0


@pytest.mark.backends("sqlite")
def test_a_taken_health_port_is_a_short_error(project):
    project.load("observed")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = project.start("--health-port", str(taken.getsockname()[1]))
        assert worker.wait() == 1
    assert "--health-port" in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.backends("sqlite")
def test_every_json_line_parses_and_names_its_job_and_carried_variables(project):
    tasks = project.load("observed")

    def enqueue():
        tasks.request_id.set("r-1")
        return tasks.talking.delay('"hi"\n\x1b[2J'), tasks.failing.delay()

    talking, failing = copy_context().run(enqueue)
    worker = project.start("--log-format", "json")
    wait_until(lambda: "Is dead" in worker.output and "Said" in worker.output)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0

    lines = [json.loads(line, parse_constant=pytest.fail) for line in worker.output.splitlines()]
    [said] = [line for line in lines if line["logger"] == "shop"]
    [dead] = [line for line in lines if line["level"] == "ERROR"]
    assert lines[0]["worker"]["queues"] == "all"
    assert said["message"] == 'Said "hi"\n\x1b[2J'
    assert (said["task_name"], said["task_id"], said["queue"]) == ("talking", talking.id, "default")
    assert (said["request_id"], said["order"], said["ratio"]) == ("r-1", 7, "nan")
    assert (dead["task_id"], dead["retries"], dead["request_id"]) == (failing.id, 1, "r-1")
    assert "ValueError: no\nluck" in dead["message"]


@pytest.mark.backends("sqlite")
def test_the_banner_shows_the_broker_without_its_password(project):
    project.load("observed")
    address = f"127.0.0.1:{free_port()}"

    worker = project.start(broker=f"redis://:hunter2@hunter3@{address}/1?password=hunter4").ready()

    assert f"broker    redis://{address}/1\n" in worker.output
    assert "hunter" not in worker.output


@pytest.mark.backends("sqlite")
def test_spans_are_exported_before_a_process_exits(project):
    tasks = project.load("observed")
    tasks.quick.delay()
    tasks.solo.delay()

    project.burst(env={"TEST_TRACING": "1"})

    assert len(project.notes("span", name="process default")) == 2


@pytest.mark.backends("sqlite")
def test_reload_runs_the_new_code_and_outlives_a_syntax_error(project, app, tmp_path):
    def write(answer):
        (tmp_path / "edited.py").write_text(
            "from potatoq_sa import Potatoq\n"
            "app = Potatoq('shop')\n"
            f"@app.task\ndef answer():\n    return {answer}\n"
        )

    write("1")
    command = [sys.executable, "-m", "potatoq_sa.worker", "-A", "edited:app", "--processes", "1", "--reload"]
    in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', tmp_path]
    worker = Worker([*in_folder, *command], project.environment(), tmp_path / "log")
    try:
        assert app.send_task("edited.answer").get(timeout=60) == 1
        write("((")
        wait_until(lambda: "Waiting for a file to change" in worker.output)
        assert "edited.py changed" in worker.output
        assert "SyntaxError" in worker.output
        write("333")
        assert app.send_task("edited.answer").get(timeout=60) == 333
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
    finally:
        worker.kill()
