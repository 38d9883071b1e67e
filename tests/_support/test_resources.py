import psutil
import pytest
import torch

from lasc_torch._support import resources

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
UNLIMITED_IN_VERSION_1 = "9223372036854771712"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def build(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    return build


@pytest.mark.parametrize(
    ("own", "limited", "others"),
    [
        ("0::/", "memory.max", {}),
        ("0::/job/step", "job/memory.max", {"job/step/memory.max": "max"}),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes", {}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job",
            "memory/slurm/job/memory.limit_in_bytes",
            {"memory/memory.limit_in_bytes": UNLIMITED_IN_VERSION_1, "memory/other/memory.limit_in_bytes": 1},
        ),
    ],
)
def test_memory_limits_of_either_version_count(own, limited, others, cgroups):
    cgroups(own, others | {limited: psutil.Process().memory_info().rss + 10**8})
    assert resources.free_memory(torch.device("cpu")) == pytest.approx(10**8, rel=0.1)
