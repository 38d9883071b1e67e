"""With no GPU, `tests/emulated` shows as much of this as it can."""

import pytest
import torch

from benchmarks.harness.timing import captured
from tests.helpers import PYRAMID, blobs, fitted


@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CUDA graph needs a GPU")
@pytest.mark.parametrize("name", ["lasc", "likelihood", "residual"])
def test_a_replay_gives_what_a_plain_step_gives_on_new_inputs(name):
    layer = fitted(name, trainable=True, pyramid=PYRAMID).cuda()
    maps, other_maps = (blobs(72, 8, seed).view(2, 6, 6, 8).permute(0, 3, 1, 2).cuda() for seed in (1, 2))
    maps.requires_grad_()
    results = []

    def step():
        codes = layer(maps)
        results[:] = [codes.detach(), *torch.autograd.grad(codes.cos().sum(), [maps, *layer.parameters()])]

    replay = captured(step)
    replayed = list(results)
    maps.detach().copy_(other_maps)
    replay()
    step()
    assert torch.equal(replayed[0], results[0])
    torch.testing.assert_close(replayed, results)
