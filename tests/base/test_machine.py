import os

import pytest
from support import write_lines

from bart_prep.base import workers


@pytest.mark.parametrize(
    ("own", "files", "cpus"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/job", {"job/cpu.max": "max 100000"}, 64),
        ("3:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "400000", "cpu/job/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_the_default_threads_keep_to_a_cgroups_quota(tmp_path, monkeypatch, own, files, cpus):
    for name, content in files.items():
        write_lines(tmp_path / name, [content])
    monkeypatch.setattr(workers, "_OWN_CGROUPS", write_lines(tmp_path / "own", [own]))
    monkeypatch.setattr(workers, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert workers.default_threads() == cpus
