import sys

from tests.helpers import TORCHRUN, python

SHARING = """
import weakref, torch
from lasc_torch._support import distributed
with distributed.sharing(torch.device("cpu")):
    group = weakref.ref(torch.distributed.group.WORLD)
    import torch._dynamo  # as the first call of a custom op does
    total = distributed.total(torch.ones(()))
print(f"total {total.item()}, freed {group() is None}")
"""


def test_the_group_and_its_threads_end_with_the_sharing():
    printed = python(*TORCHRUN, "--no-python", sys.executable, "-c", SHARING)
    assert printed.count("total 2.0, freed True") == 2
