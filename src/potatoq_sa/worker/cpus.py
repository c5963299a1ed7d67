"""How many CPUs this container may use. `os.cpu_count()` gives the host's."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    counts = [os.process_cpu_count() or 1]
    own = Path()
    with suppress(OSError):
        own = Path(membership.read_text().rpartition("0::/")[2].strip())
    quotas = [[cgroups / folder / "cpu.max"] for folder in (own, *own.parents)]
    quotas.append([cgroups / "cpu" / "cpu.cfs_quota_us", cgroups / "cpu" / "cpu.cfs_period_us"])
    for files in quotas:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                counts.append(math.ceil(quota / period))
    return min(counts)
