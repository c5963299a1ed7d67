"""Tasks whose results are ignored, so that a broker's jobs run without a row."""

import os
import signal

from potatoq_sa import Potatoq
from tests.apps import note, wait_for_gate

app = Potatoq("carried", task_ignore_result=True)


@app.task
async def quick(n):
    note("quick", n=n)


@app.task
def gated():
    note("start")
    wait_for_gate()
    note("end")


@app.task
def poison():
    note("poison")
    os.kill(os.getpid(), signal.SIGKILL)
