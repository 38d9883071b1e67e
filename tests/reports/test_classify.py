import torch

from lasc_torch.reports.classify import overlay


def test_an_overlay_is_orange_for_the_mistake_blue_for_the_truth_and_else_grey():
    attribution = torch.tensor([1e-6, 0, -1e-6]).repeat_interleave(20).expand(40, -1)
    red, _, blue = overlay(torch.full((1, 20, 30), 128, dtype=torch.uint8), attribution)
    assert (red - blue)[10, [5, 15, 25]].round(decimals=2).sign().tolist() == [1, 0, -1]


def test_a_map_of_zeros_leaves_the_image_grey():
    tinted = overlay(torch.rand(3, 8, 8), torch.zeros(4, 4))
    assert tinted[0].equal(tinted[2])
