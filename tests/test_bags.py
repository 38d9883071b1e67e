import pytest
import torch

import lasc_torch as lt
from tests.helpers import random_bags


def test_indexing():
    bags = random_bags([3, 0, 4, 1], 5)
    assert len(bags) == 4
    assert bags.offsets.tolist() == [0, 3, 3, 7, 8]
    assert torch.equal(bags[-2], bags.values[3:7])
    assert [len(bag) for bag in bags] == [3, 0, 4, 1]
    assert torch.equal(bags[1:3].xy, bags.xy[3:7])
    assert bags[::-1].lengths == [1, 4, 0, 3]
    assert torch.equal(bags[[3, 0]].values, bags.values[[7, 0, 1, 2]])
    assert bags[torch.tensor([True, False, False, True])].lengths == [3, 1]
    assert len(bags[4:]) == len(bags[[]]) == 0
    with pytest.raises(IndexError):
        bags[4]


def test_casting_leaves_positions_exact():
    bags = random_bags([3], 5).to(torch.float16)
    assert (bags.values.dtype, bags.xy.dtype, bags.offsets.dtype) == (torch.half, torch.float, torch.long)


@pytest.mark.parametrize("offsets", [[], [1, 4], [0, 3], [0, 5, 4]])
def test_bad_offsets(offsets):
    with pytest.raises(ValueError, match="offsets must rise"):
        lt.Bags(torch.zeros(4, 2), offsets)


def test_mismatched_parts():
    with pytest.raises(ValueError, match="xy must have shape"):
        lt.Bags(torch.zeros(4, 2), [0, 4], torch.zeros(3, 2))
    with pytest.raises(ValueError, match="same D"):
        lt.Bags.from_list([torch.zeros(1, 2), torch.zeros(1, 3)])
