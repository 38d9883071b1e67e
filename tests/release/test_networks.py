"""A saved backbone gives the descriptors that it gave, whatever transformers now calls its modules."""

from pathlib import Path

import numpy as np
import pytest

import lasc_torch as lt
from tests.helpers import close
from tests.release.format_2_networks import IMAGE, blank_network

KEPT = Path(__file__).parent / "networks-9583c0d"


@pytest.mark.parametrize("name", ["dinov2", "hiera", "register"])
def test_it_gives_the_same_descriptors_and_survives_another_save(name, tmp_path):
    expected = np.load(KEPT / "outputs.npz")[name]
    backbone = lt.load(KEPT / f"{name}.safetensors", backbone=blank_network(name))
    close(backbone(IMAGE).values, expected)
    lt.save(backbone, tmp_path / "again")
    close(lt.load(tmp_path / "again", backbone=blank_network(name))(IMAGE).values, expected)
