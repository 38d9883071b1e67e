import json
import os

import pytest
from torch._subclasses import FakeTensorMode

from tests.helpers import python

pytest.importorskip("triton")

# The default path on every chip, and the shape and precision that take the most shared memory.
COMPILE = """
import json, sys
from benchmarks.kernels import DEEP_SHAPE, SIFT_SHAPE, compile_all
print(json.dumps(list(compile_all(int(sys.argv[1]), [(SIFT_SHAPE, "float32"), (DEEP_SHAPE, "tf32")]))))
"""


@pytest.mark.parametrize("chip", [75, 80, 86, 90])
def test_every_kernel_compiles_within_shared_memory(chip):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    rows = json.loads(python("-c", COMPILE, chip, env=environment))
    assert len({row["kernel"] for row in rows}) == 11
    assert all(row["shared bytes"] <= row["shared limit"] for row in rows)
    cores = {row["tensor cores"] for row in rows if row["D"] == 128}
    assert cores == {{75: "none", 90: "wgmma"}.get(chip, "mma")}


def test_launchers_keep_to_the_device_and_never_wait_for_the_host():
    from benchmarks import kernels
    from lasc_torch.backends.triton.launch import recording

    with FakeTensorMode(), recording(90) as record:
        kernels.launch_lasc(kernels.SIFT_SHAPE, "float32", "cuda")
        kernels.launch_sift("cuda")
    devices = {
        a.device.type for _, arguments, _ in record.launches for a in arguments if hasattr(a, "device")
    }
    assert devices == {"cuda"}
