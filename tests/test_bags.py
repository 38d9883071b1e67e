import numpy as np
import pytest
import torch
from sklearn.model_selection import train_test_split
from sklearn.utils import shuffle
from torch.utils.data import DataLoader, Subset
from torch.utils.data._utils.pin_memory import pin_memory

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


def _numbered_bags():
    """Bag i is an `i + 1` by 2 map, whose values and weights are all i."""
    bags = lt.Bags.from_maps([torch.full((3, i + 1, 2), float(i)) for i in range(8)])
    return lt.Bags(bags.values, bags.offsets, bags.xy, bags.values[:, 0].clone(), grids=bags.grids)


def _assert_holds(bags, numbers):
    expected = lt.Bags.from_maps([torch.full((3, int(i) + 1, 2), float(i)) for i in numbers])
    assert torch.equal(bags.values, expected.values)
    assert torch.equal(bags.xy, expected.xy)
    assert torch.equal(bags.weights, expected.values[:, 0])
    assert bags.grids == expected.grids


@pytest.mark.parametrize(
    "index", [slice(2, 5), slice(None, None, -3), [7, 0, 0], np.array([-1, 2]), np.arange(8) % 3 == 0]
)
def test_indexing_keeps_positions_weights_and_grids(index):
    _assert_holds(_numbered_bags()[index], np.arange(8)[index])


def test_scikit_learn_s_splits_keep_them():
    train, test, train_numbers, test_numbers = train_test_split(_numbered_bags(), range(8), random_state=0)
    _assert_holds(train, train_numbers)
    _assert_holds(test, test_numbers)
    _assert_holds(*shuffle(_numbered_bags(), np.arange(8), random_state=0))


def test_a_loader_keeps_them():
    bags = _numbered_bags()
    _assert_holds(next(iter(DataLoader(Subset(bags, [5, 1, 2]), 2, collate_fn=lt.Bags.collate))), [5, 1])
    dataset = [(bags[i : i + 1], i, f"name {i}") for i in (4, 2)]
    batch, numbers, names = next(iter(DataLoader(dataset, 2, collate_fn=lt.Bags.collate)))
    _assert_holds(batch, numbers)
    assert list(names) == ["name 4", "name 2"]


def test_torch_s_own_collation_still_stacks_equal_bags():
    bags = random_bags([3, 3], 5)
    assert torch.equal(next(iter(DataLoader(bags, 2))), bags.values.view(2, 3, 5))


def test_a_loader_pins_every_tensor(monkeypatch):
    pinned = []
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor.clone()) or pinned[-1]
    )
    bags = pin_memory([_numbered_bags()])[0]
    _assert_holds(bags, range(8))
    assert set(map(id, pinned)) == {id(bags.values), id(bags.xy), id(bags.weights)}


def test_map_changes_the_values_alone():
    _assert_holds(
        _numbered_bags().map(lambda values: values.repeat(1, 2) + 1).map(lambda v: v[:, 3:] - 1), range(8)
    )
    with pytest.raises(ValueError, match="72"):
        _numbered_bags().map(lambda values: values[1:])


def test_maps_come_back_from_their_bags():
    maps = [torch.randn(3, 2, 4), torch.randn(3, 5, 1)]
    bags = lt.Bags.from_maps(maps)
    assert bags.xy[5].tolist() == [1.5 / 4, 1.5 / 2]
    for (again,), original in zip(bags.as_maps(bags.values), maps, strict=True):
        assert torch.equal(again.permute(2, 0, 1), original)
    two_scales = lt.Bags(bags.values, [0, 13], grids=[[(2, 4), (5, 1)]])
    assert torch.equal(two_scales.as_maps(bags.values[:, 0])[0][1], maps[1][0])
    with pytest.raises(ValueError, match="as many pixels"):
        lt.Bags(bags.values, [0, 13], grids=[[(2, 4)]])
    with pytest.raises(ValueError, match="no grids"):
        random_bags([13], 3).as_maps(bags.values)


def test_jagged_tensors():
    values = torch.randn(9, 2, requires_grad=True)
    offsets = torch.tensor([0, 4, 4, 9])
    bags = lt.Bags.from_nested(torch.nested.nested_tensor_from_jagged(values, offsets))
    assert (bags.lengths, bags.values.data_ptr()) == ([4, 0, 5], values.data_ptr())
    assert torch.autograd.grad(bags[2].sum(), values)[0][:, 0].tolist() == [0] * 4 + [1] * 5
    with_holes = torch.nested.nested_tensor_from_jagged(values, offsets, lengths=torch.tensor([2, 0, 3]))
    assert torch.equal(lt.Bags.from_nested(with_holes).values, values[[0, 1, 4, 5, 6]])
