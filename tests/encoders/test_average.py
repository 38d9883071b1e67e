import torch
import torch.nn.functional as F

import lasc_torch as lt
from tests.helpers import close, random_bags


def test_it_is_the_mean_at_unit_length_with_or_without_a_fit():
    bags = random_bags([40, 0, 9], 8)
    expected = F.normalize(torch.stack([bag.sum(0) for bag in bags]))
    close(lt.Average(8)(bags), expected)
    close(lt.Average(8).fit(bags)(bags), expected)


def test_weights_cells_and_gradients():
    tokens = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    weights = torch.rand(2, 4, dtype=torch.float64)
    xy = torch.tensor([[0.1, 0.5], [0.2, 0.5], [0.7, 0.5], [0.9, 0.5]])
    encoder = lt.Average(3, pyramid=((1, 2),)).double()
    expected = (weights[:, :, None] * tokens).unflatten(1, (2, 2)).sum(2)
    close(encoder.pool(tokens, xy=xy, weights=weights)[:, :, 0, 0], expected)
    assert torch.autograd.gradcheck(lambda x: encoder(x, xy=xy), tokens)
