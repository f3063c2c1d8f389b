"""Jobs and heap from the limits that a container shows."""

import pytest
from rebuild.standin import REAL_PINS, recipe_module

machine = recipe_module("machine")

GB = 1 << 30
HOST = {"proc/meminfo": "MemTotal:       67108864 kB\nMemFree: 1 kB\n"}
V1 = {"proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n"}
V2 = {"proc/self/cgroup": "0::/user/build\n"}


def root_with(folder, files):
    for name, text in (HOST | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))
    return folder


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 65536),
        (V1 | {"sys/fs/cgroup/memory/memory.limit_in_bytes": 4 * GB}, 4096),
        (V1 | {"sys/fs/cgroup/memory/docker/abc/memory.limit_in_bytes": 9223372036854771712}, 65536),
        (V2 | {"sys/fs/cgroup/user/build/memory.max": "max\n"}, 65536),
        (V2 | {"sys/fs/cgroup/user/build/memory.max": 8 * GB, "sys/fs/cgroup/user/memory.max": 6 * GB}, 6144),
    ],
)
def test_memory_is_the_tightest_limit(tmp_path, files, expected):
    assert machine.memory_mb(root_with(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (V2 | {"sys/fs/cgroup/cpu.max": "max 100000\n"}, 16),
        (V2 | {"sys/fs/cgroup/cpu.max": "250000 100000\n"}, 3),
        (
            V1
            | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000\n"},
            16,
        ),
        (
            V1
            | {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "2000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "1000\n",
            },
            2,
        ),
    ],
)
def test_cpus_follow_the_quota(tmp_path, files, expected):
    assert machine.cpu_count(root_with(tmp_path, files), allowed=16) == expected


@pytest.mark.parametrize(
    ("memory", "cpus", "jobs", "heap"),
    [
        (3584, 8, 1, 1024),
        (8192, 8, 3, 2048),
        (16384, 8, 7, 3072),
        (16384, 4, 4, 3072),
        (131072, 64, 63, 3072),
    ],
)
def test_plan(memory, cpus, jobs, heap):
    assert machine.plan(memory, cpus, REAL_PINS["machine"]) == (jobs, heap)


def test_retries_go_down_8_4_2_1():
    assert [machine.fewer_jobs(jobs) for jobs in (63, 8, 7, 4, 3, 2, 1)] == [8, 4, 4, 2, 2, 1, None]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (V1, None),
        (
            V1 | {"sys/fs/cgroup/memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n"},
            2,
        ),
        (V2 | {"sys/fs/cgroup/memory.events": "oom 5\noom_kill 3\n"}, 3),
    ],
)
def test_kills_are_counted_where_the_kernel_tells(tmp_path, files, expected):
    assert machine.kills_for_memory(root_with(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("files", "uname", "expected"),
    [
        ({"proc/sys/kernel/arch": "x86_64\n"}, "aarch64", True),
        ({"proc/sys/kernel/arch": "aarch64\n"}, "aarch64", False),
        ({"proc/cpuinfo": "vendor_id\t: GenuineIntel\n"}, "aarch64", True),
        ({"proc/cpuinfo": "vendor_id\t: VirtualApple\n"}, "x86_64", True),
        ({"proc/cpuinfo": "CPU implementer\t: 0x61\n"}, "aarch64", False),
    ],
)
def test_emulation(tmp_path, files, uname, expected):
    assert machine.is_emulated(root_with(tmp_path, files), uname) is expected
