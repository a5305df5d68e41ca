"""The memory limit, in trees of files that are laid out as the kernel lays out cgroups."""

import pytest

from shardfeed._storage.memory import memory_limit

NO_LIMIT_V1 = 2**63 - 4096
CASES = {
    "Slurm, v2": (
        "0::/slurm/job/step/task",
        "/ {} rw - cgroup2 cgroup2 rw",
        {"slurm/job/memory.max": 5000, "slurm/job/step/task/memory.max": "max", "slurm/other/memory.max": 1},
    ),
    "systemd's MemoryHigh": (
        "0::/user.slice/run",
        "/ {} rw shared:9 - cgroup2 cgroup2 rw",
        {"user.slice/memory.high": 5000, "user.slice/run/memory.max": 9000},
    ),
    "a container with its own namespace": ("0::/", "/ {} ro - cgroup2 cgroup rw", {"memory.max": 5000}),
    "Slurm, v1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/",
        "/ {} rw - cgroup cgroup rw,memory",
        {"slurm/job/memory.limit_in_bytes": 5000, "slurm/job/step/memory.limit_in_bytes": NO_LIMIT_V1},
    ),
    "inside a container, v1": (
        "4:memory:/docker/abc/inner/task",
        "/docker/abc {} ro - cgroup cgroup rw,memory",
        {"memory.limit_in_bytes": 9000, "inner/memory.limit_in_bytes": 5000},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_lowest_limit_above_the_process_counts(tmp_path, case):
    groups, mount, limits = CASES[case]
    mount_point = tmp_path / "with space"
    (tmp_path / "cgroup").write_text(groups + "\n")
    mount = mount.format(str(mount_point).replace(" ", r"\040"))
    (tmp_path / "mountinfo").write_text(f"20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:26 {mount}\n")
    for name, limit in limits.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{limit}\n")
    assert memory_limit(tmp_path) == 5000


def test_without_cgroups_it_is_the_machines(tmp_path):
    assert memory_limit(tmp_path) >= memory_limit() > 2**26
