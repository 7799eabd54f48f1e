"""What this process may use of the machine."""

import os
from collections.abc import Iterator
from pathlib import Path

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """Those that the process may run on, or fewer if a cgroup limits its CPU time, as in a container."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        quota = " ".join(
            _text_of(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        ).split()
        if len(quota) == 2 and all(number.isdecimal() and int(number) for number in quota):  # else it is max, or -1
            limits.append(-(-int(quota[0]) // int(quota[1])))
    return min(limits)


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
    each, cpus = (os.environ.get(name, "") for name in ("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"))
    if each.isdecimal() and cpus.isdecimal():
        limits.append(int(each) * int(cpus) << 20)
    for folder in _cgroups("memory"):
        limit = (_text_of(folder / "memory.max") or _text_of(folder / "memory.limit_in_bytes")).strip()
        limits.append(int(limit) if limit.isdecimal() else 0)
    return min(limit for limit in limits if limit > 0)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroup and of those above it, in either version of cgroups."""
    for line in _text_of(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                yield Path(f"{_CGROUP_ROOT}/{controller if controllers else ''}/{level}")


def _text_of(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
