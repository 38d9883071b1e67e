import torch

from benchmarks.peers.patchcore import greedy_order


def test_the_batched_coreset_is_the_plain_greedy_one():
    points = torch.randn(5000, 4, dtype=torch.float64)
    expected = [0]
    distances = (points - points[0]).norm(dim=1)
    while len(expected) < 200:
        expected.append(int(distances.argmax()))
        distances = distances.minimum((points - points[expected[-1]]).norm(dim=1))
    assert greedy_order(points, 200).tolist() == expected
