"""Apps for real worker processes to import. Their tasks keep their own record of what happened."""

import json
import os
import select
import time
from pathlib import Path


def folder():
    return Path(os.environ["TEST_FOLDER"])


def note(event, **facts):
    line = json.dumps({"event": event, "at": time.monotonic(), "pid": os.getpid(), **facts}) + "\n"
    with (folder() / "notes").open("ab", buffering=0) as notes:  # one append, so lines never mix
        notes.write(line.encode())


def gate_is_open(name="gate"):
    return (folder() / name).exists()


def wait_for_gate(name="gate"):
    while not gate_is_open(name):
        select.select([], [], [], 0.02)  # `time.sleep` fails under libfaketime
