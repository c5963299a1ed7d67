"""What every throwaway server shares: a folder, a port and a process."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from glob import glob
from pathlib import Path

import psutil

from tests.waiting import wait_until

HOST = "127.0.0.1"

# Below the range for outgoing connections, which could take a stopped server's port, and no server's default.
_PORTS = range(17000, 25000)
_given_out = set()


class MissingProgram(Exception):
    """A server's program is not installed."""


def find_program(name, *folders):
    """Look in `folders`, which may be glob patterns, and then on PATH."""
    likely = [folder for pattern in folders for folder in sorted(glob(pattern), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join([*likely, *os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        raise MissingProgram(f"{name} is not installed")
    return found


def free_port():
    while True:
        port = secrets.choice(_PORTS)
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            if port not in _given_out:
                _given_out.add(port)
                return port


class Server:
    """`with` starts it, then kills it and deletes its files. Until then it keeps its port and its data."""

    host = HOST
    stop_signal = signal.SIGTERM
    refuses_root = False

    def __init__(self, **settings):
        self.settings = settings
        self.port = free_port()
        self.folder = None
        self.process = None

    def prepare(self):
        """Fill the new folder, before the first start."""

    def command(self):
        raise NotImplementedError

    def environment(self):
        return {}

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Start it unless it is running, and return once it answers."""
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix=f"potatoq-{type(self).__name__.lower()}-", dir="/tmp"))
            shutil.chown(self.folder, self._account().get("user", os.geteuid()))
            self.prepare()
        if not self.running:
            self.process = self.spawn(self.command())
            wait_until(lambda: not self.running or self.answers(), timeout=110)
            if not self.running:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log[-3000:]}")
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            self.process.wait(timeout=60)

    def kill(self):
        """Crash: SIGKILL for the server and all its children."""
        if not self.running:
            return
        parent = psutil.Process(self.process.pid)
        parent.suspend()  # or it could start a child that we haven't listed
        family = [parent, *parent.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        wait_until(lambda: all(map(_has_ended, family)))

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        if self.folder is not None:
            shutil.rmtree(self.folder)
            self.folder = None

    def spawn(self, command):
        # The caller's PGPORT, RABBITMQ_NODENAME and the like describe some other server.
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.environment()}
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account(),
            )

    def run(self, *command):
        if self.spawn(command).wait():
            raise RuntimeError(f"{command[0]} failed:\n{self.log[-3000:]}")

    def _account(self):
        if not (self.refuses_root and os.geteuid() == 0):
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error):
        self.close()


def _has_ended(process):
    try:
        # A zombie's other threads may still hold its sockets.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
