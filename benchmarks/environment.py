"""The peers' own virtual environment, and a description of what the figures were measured on."""

import os
import platform
import re
import sqlite3
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from benchmarks.scenario import OURS
from tests.servers import MissingProgram, find_program

FOLDER = Path(__file__).parent
_PINS = FOLDER / "peers.txt"
_UV = [sys.executable, "-m", "uv", "--quiet"]


def python_for(contender: str) -> str:
    return sys.executable if contender == OURS else _peers_python()


@cache
def _peers_python() -> str:
    home = FOLDER / ".peers" / platform.python_version()
    python = home / "bin" / "python"
    if not python.exists():
        subprocess.run([*_UV, "venv", "--clear", "--python", sys.executable, home], check=True)
    subprocess.run([*_UV, "pip", "sync", "--compile-bytecode", "--python", python, _PINS], check=True)
    return str(python)


def describe() -> str:
    cores, memory = os.cpu_count(), psutil.virtual_memory().total / 2**30
    peers = {path.stem for path in (FOLDER / "contenders").glob("*.py")}
    pins = [pin.replace("==", " ") for pin in _PINS.read_text().splitlines() if pin.split("==")[0] in peers]
    lines = [
        f"Hardware: {_processor()}, {cores} cores, {memory:.0f} GiB, {platform.system()}",
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {', '.join(_servers())}",
        f"Peers: {', '.join(pins)}",
    ]
    return "\n".join(f"- {line}" for line in lines)


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _servers() -> list[str]:
    versions = []
    for name, program in [("PostgreSQL", "postgres"), ("Redis", "redis-server"), ("MariaDB", "mariadbd")]:
        with suppress(MissingProgram):
            path = find_program(program, "/usr/lib/postgresql/*/bin")
            number = re.findall(r"\d+(?:\.\d+)+", subprocess.check_output([path, "--version"], text=True))
            versions.append(f"{name} {number[0]}")
    for path in Path("/usr/lib/rabbitmq/lib").glob("rabbitmq_server-*"):
        versions.append(f"RabbitMQ {path.name.partition('-')[2]}")
    return versions
