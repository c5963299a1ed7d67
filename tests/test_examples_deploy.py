"""The deployment examples, with this machine's paths, user and a free port put in."""

import configparser
import getpass
import os
import re
import shlex
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import psutil
import pytest
import yaml

from potatoq_sa import Potatoq
from tests.conftest import skip_if_missing
from tests.probing import get, scrape, status
from tests.project import ROOT
from tests.servers import find_program, free_port
from tests.test_examples import SHOP, run
from tests.waiting import wait_until

SHUTDOWN_TIMEOUT = 25


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def example(tmp_path, port):
    def localised(name):
        text = (ROOT / "examples/deploy" / name).read_text()
        for theirs, ours in {
            "/srv/shop/.venv": sys.prefix,
            "/srv/shop": SHOP,
            "/var/log": tmp_path,
            "ser=shop": f"ser={getpass.getuser()}",
            "0.0.0.0": "127.0.0.1",
            "9808": port,
        }.items():
            text = text.replace(theirs, str(ours))
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return localised


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('deploy')}/shop.db"
    code, output = run("-m", "alembic", "upgrade", "head", database=url)
    assert code == 0, output
    return os.environ | {"DATABASE_URL": url, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}


@contextmanager
def ready(command, folder, environment, port):
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            wait_until(lambda: status(port, "/readyz") == 200 or process.poll() is not None, 60)
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_systemd_accepts_the_unit(example):
    with skip_if_missing():
        program = find_program("systemd-analyze")
    done = subprocess.run([program, "verify", example("shop-worker.service")], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "shop-worker" not in done.stderr


def test_the_units_command_runs_a_job_and_stops_cleanly(example, environment, port):
    unit = configparser.ConfigParser()
    unit.read(example("shop-worker.service"))
    service = unit["Service"]

    with ready(shlex.split(service["ExecStart"]), service["WorkingDirectory"], environment, port):
        with closing(Potatoq("shop", database=environment["DATABASE_URL"])) as app:
            app.send_task("shop.tasks.nightly_report").get(timeout=60)
        wait_until(lambda: scrape(port)("potatoq_attempts_total", outcome="succeeded"))
    assert service.getint("TimeoutStopSec") > SHUTDOWN_TIMEOUT


def test_supervisor_restarts_a_killed_worker_and_stops_it_warmly(example, environment, port, tmp_path):
    config, log = tmp_path / "supervisord.conf", tmp_path / "supervisord.log"
    config.write_text(f"[supervisord]\nnodaemon=true\n[include]\nfiles={example('supervisor.conf')}\n")

    def spawned():
        return re.findall(r"spawned: 'shop-worker' with pid (\d+)", log.read_text())

    with ready([sys.executable, "-m", "supervisor.supervisord", "-c", config], tmp_path, environment, port):
        killed = psutil.Process(int(spawned()[0]))
        orphans = killed.children(recursive=True)
        killed.kill()
        wait_until(lambda: not any(map(is_alive, orphans)), 60)
        wait_until(lambda: len(spawned()) == 2 and status(port, "/readyz") == 200, 60)

    assert "stopped: shop-worker (exit status 0)" in log.read_text()


def test_the_pods_probes_pass_and_the_scalers_metrics_exist(example, environment, port):
    deployment, scaler = yaml.safe_load_all(example("kubernetes.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    [container] = pod["containers"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    lag, paused = re.findall(r"potatoq_\w+", scaler["spec"]["triggers"][0]["metadata"]["query"])

    with ready(container["command"] + container["args"], SHOP, environment, port):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert status(ports[request["port"]], request["path"]) == 200
        metrics = get(port, "/metrics").text

    assert f'{lag}{{app="shop",queue="default"}}' in metrics
    assert f'{paused}{{app="shop",queue="default"}} 0' in metrics
    assert pod["terminationGracePeriodSeconds"] > SHUTDOWN_TIMEOUT
