import sys

import pytest
import torch

from lasc_torch._support import distributed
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


@pytest.mark.slow
def test_the_group_and_its_threads_end_with_the_sharing():
    printed = python(*TORCHRUN, "--no-python", sys.executable, "-c", SHARING)
    assert printed.count("total 2.0, freed True") == 2


@pytest.mark.parametrize("rank", ["0", "2"])
def test_more_processes_than_cards_are_all_refused(rank, monkeypatch):
    for name, value in {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3", "LOCAL_RANK": rank}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(ValueError, match="--nproc-per-node=2"), distributed.sharing(torch.device("cuda")):
        pass


OWN_IMAGES = """
import sys, torch
from pathlib import Path
from lasc_torch._support import distributed
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.experiments.images import digests_of
from lasc_torch.pipeline.pictures import Pictures

paths = sorted(Path(sys.argv[1]).rglob("*.png"))
alone = Pictures(paths, ImageSettings()).survey(), digests_of(paths)
opened = set()
sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
with distributed.sharing(torch.device("cpu")):
    together = Pictures(paths, ImageSettings()).survey(), digests_of(paths)
print(f"opened {len(opened & set(map(str, paths)))}, same {together == alone}")
"""


@pytest.mark.slow
def test_each_process_checks_and_hashes_only_its_own_images(stripes):
    printed = python(*TORCHRUN, "--no-python", sys.executable, "-c", OWN_IMAGES, stripes / "test")
    assert "opened 5, same True" in printed
    assert "opened 4, same True" in printed
