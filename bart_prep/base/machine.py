"""What this process may use of the machine."""

import os
from pathlib import Path


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(granted) if granted.isdecimal() and int(granted) > 0 else usable_cpus()


def memory_limit() -> int:
    """The bytes that this process may hold: the least that the hardware, ulimit, its cgroups and SLURM allow."""
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    granted = os.environ.get("SLURM_MEM_PER_NODE", "")
    if granted.isdecimal():
        limits.append(int(granted) << 20)
    for line in _text_of(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        if controllers == root:
            for level in (Path(group), *Path(group).parents):
                limit = _text_of(Path(f"/sys/fs/cgroup/{root}/{level}/{name}")).strip()
                limits.append(int(limit) if limit.isdecimal() else 0)
    return min(limit for limit in limits if limit > 0)


def _text_of(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
