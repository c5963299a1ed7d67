"""Child processes with their descendants: what they use, and ending them."""

import subprocess
import sys
from contextlib import suppress
from typing import Any, Self

import psutil


class Processes:
    """Runs this interpreter once for each list of arguments."""

    def __init__(self, commands: list[list[str]], python: str = sys.executable, **options: Any) -> None:
        self.roots = [subprocess.Popen([python, *command], **options) for command in commands]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        family = self._family()
        for root in self.roots:
            root.terminate()
        with suppress(subprocess.TimeoutExpired):
            for root in self.roots:
                root.wait(0.5)
        self._kill(family)

    def kill(self) -> None:
        self._kill(self._family())

    def check(self) -> None:
        for root in self.roots:
            if root.poll() is not None:
                raise RuntimeError(f"{root.args!r} exited with status {root.returncode}")

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def largest_megabytes(self) -> float:
        return float(max(process.memory_info().rss for process in self._family())) / 1e6

    def _family(self) -> list[psutil.Process]:
        family = []
        for root in self.roots:
            if root.poll() is None:
                process = psutil.Process(root.pid)
                family += [process, *process.children(recursive=True)]
        return family

    def _kill(self, family: list[psutil.Process]) -> None:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for root in self.roots:
            root.wait()
