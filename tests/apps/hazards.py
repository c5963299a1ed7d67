"""Tasks that do the things that break workers."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import socket
import time

import psutil

from potatoq_sa import Potatoq
from potatoq_sa.exceptions import SoftTimeLimitExceeded
from tests.apps import folder, gate_is_open, note, wait_for_gate

app = Potatoq("hazards")


@app.on_dead
def died(request, error):
    note("dead", id=request.id, error=type(error).__name__)


@app.on_process_stop
def stopping():
    if "TEST_FOLDER" in os.environ:
        note("process stop")


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


@app.task
def quick(n=0):
    note("quick", n=n)
    return os.getpid()


@app.task(bind=True)
def gated(self, name="job"):
    note("start", name=name, retries=self.request.retries)
    wait_for_gate(f"gate {os.getpid()}" if name == "own gate" else "gate")
    note("end", name=name)
    return os.getpid()


@app.task
async def gated_async(name="async job"):
    note("start", name=name)
    try:
        while not gate_is_open():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note("cancelled", name=name)
        raise
    note("end", name=name)


@app.task
async def usually_quick(n, hog=None):
    note("usually quick", n=n)
    if hog == "gil":
        hold_the_gil(6)
    elif hog == "slot":
        while not gate_is_open():
            await asyncio.sleep(0.02)


@app.task
def poison(how):
    note("poison", how=how)
    if how == "exit":
        os._exit(0)
    if how == "segfault":
        ctypes.string_at(0)
    os.kill(os.getpid(), signal.SIGKILL)


@app.task(soft_time_limit=0.2)
def soft(how):
    ours, _theirs = socket.socketpair()
    try:
        ours.recv(1) if how == "recv" else time.sleep(600)
    except SoftTimeLimitExceeded:
        if how == "tidy":
            return "tidied up"
        raise


@app.task(soft_time_limit=0.2)
async def soft_async():
    await asyncio.sleep(600)


@app.task(bind=True, time_limit=0.5, autoretry_for=(Exception,), max_retries=1, retry_backoff=0.01)
def hard(self):
    last = folder() / "pid"
    note("hard", earlier_alive=last.exists() and psutil.pid_exists(int(last.read_text())))
    last.write_text(str(os.getpid()))
    hold_the_gil(600)


@app.task(time_limit=0.5)
async def hard_async(in_c):
    hold_the_gil(600) if in_c else await asyncio.sleep(600)


@app.task(bind=True, time_limit=60)
def gated_solo(self):
    self.update_state(meta="halfway")
    gated("solo")


@app.task
def hungry():
    hungry.kept = b"x" * 200_000_000
    return os.getpid()


@app.task
def has_children():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(abs, (-7,))
