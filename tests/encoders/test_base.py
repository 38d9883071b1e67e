"""What holds for every encoder."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lasc_torch as lt
from lasc_torch.backends.budget import Extent
from lasc_torch.encoders import base
from tests.helpers import ENCODERS, PYRAMID, blobs, close, fitted, random_bags

LENGTHS = st.lists(st.integers(0, 60), min_size=1, max_size=5)
every_encoder = pytest.mark.parametrize("name", ENCODERS)


@pytest.fixture(scope="module", params=ENCODERS)
def encoder(request, device):
    return fitted(request.param, pyramid=PYRAMID, power=1.0).to(device)


def test_all_input_forms_agree(encoder, device):
    feature_map = blobs(2 * 5 * 7, 8).view(2, 5, 7, 8).permute(0, 3, 1, 2).to(device)
    xy = torch.tensor([[(j + 0.5) / 7, (i + 0.5) / 5] for i in range(5) for j in range(7)], device=device)
    tokens, codes = feature_map.flatten(2).mT, encoder(feature_map)
    assert codes.shape == (2, encoder.out_features)
    close(encoder(tokens, xy=xy), codes)
    close(encoder(list(tokens), xy=[xy, xy]), codes)
    close(encoder(lt.Bags.from_list(list(tokens), [xy, xy])), codes)
    close(encoder(lt.Bags.from_maps(feature_map)), codes)
    close(encoder([lt.Bags.from_maps([one]) for one in feature_map]), codes)
    close(encoder(torch.nested.nested_tensor(list(tokens), layout=torch.jagged), xy=[xy, xy]), codes)
    close(encoder.normalize(encoder.pool(feature_map)), codes)
    assert encoder([]).shape == encoder(feature_map[:0]).shape == (0, encoder.out_features)


@given(LENGTHS, st.integers(0, 99), st.integers(1, 50))
def test_order_neighbours_and_pieces_change_nothing(encoder, device, lengths, seed, piece_rows):
    bags = random_bags(lengths, 8, seed).to(device)
    codes = encoder(bags)
    for i, length in enumerate(lengths):
        order = torch.randperm(length, generator=torch.Generator().manual_seed(seed))
        close(encoder([bags[i][order]], xy=[bags[i : i + 1].xy[order]])[0], codes[i], 1e-3)
        assert codes[i].any() == (length > 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "piece_limit", lambda *_: Extent(piece_rows, 1 + piece_rows % 3))
        close(encoder(bags), codes, 1e-3)


@given(st.sampled_from([torch.nan, torch.inf, -torch.inf]), st.integers(0, 19), st.booleans())
def test_a_nan_spoils_its_own_bag_and_no_other(encoder, device, poison, row, ragged):
    bags = random_bags([20, 20, 20], 8).to(device)
    arguments = (bags,) if ragged else (bags.values.view(3, 20, 8), None, bags.xy.view(3, 20, 2))
    clean = encoder(*arguments)
    bags.values[20 + row, 3] = poison
    codes = encoder(*arguments)
    assert codes[1].isnan().all()
    close(codes[::2], clean[::2])


def test_masked_tokens_have_no_effect(encoder, device):
    bags = random_bags([30, 30], 8).to(device)
    tokens, xy = bags.values.view(2, 30, 8), bags.xy.view(2, 30, 2)
    mask = (torch.rand(2, 30) < 0.6).to(device)
    expected = encoder(
        [t[m] for t, m in zip(tokens, mask, strict=True)], xy=list(map(torch.Tensor.__getitem__, xy, mask))
    )
    tokens[~mask], xy[~mask] = torch.nan, torch.nan
    close(encoder(tokens, mask=mask, xy=xy), expected)


def test_sums_add_and_a_weight_is_a_count(encoder, device):
    bags = random_bags([40], 8).to(device)
    bags.values[:25] = 0
    counts = torch.randint(3, (40,)).to(device)
    parts = (encoder.pool([bags.values[counts > i]], xy=[bags.xy[counts > i]]) for i in range(2))
    expected = sum(parts)
    close(encoder.pool(bags, weights=counts), expected, 1e-3)
    close(encoder.pool(bags.values[None], xy=bags.xy, weights=counts[None]), expected, 1e-3)


@every_encoder
@pytest.mark.parametrize("scale", [256.0, 2.0**-40, 2.0**40])
def test_the_scale_of_the_descriptors_changes_nothing(name, scale):
    bag = blobs(200, 8, seed=4)
    scaled = ENCODERS[name](8).fit(blobs(600, 8) * scale, kmeans="torch")
    close(scaled([bag * scale]), fitted(name)([bag]), 1e-4 if scale == 256 else 2e-3)


@every_encoder
@pytest.mark.filterwarnings("ignore:.*clusters are empty")
@given(st.sampled_from(["zeros", "constant", "duplicates", "columns", "half", "bfloat"]), st.integers(0, 9))
def test_degenerate_data_gives_finite_codes(name, kind, seed):
    points = blobs(120, 8, seed)
    points = {
        "zeros": points * 0,
        "constant": points[:1].expand(120, 8),
        "duplicates": points[:3].repeat(40, 1),
        "columns": points * (torch.arange(8) < 2) + 5,
        "half": (points * 3000).half(),
        "bfloat": points.bfloat16(),
    }[kind]
    codes = ENCODERS[name](8).fit(points, kmeans="torch")([points, blobs(9, 8)])
    assert codes.dtype == torch.float32
    assert codes.isfinite().all()


@every_encoder
def test_a_seed_gives_the_same_bits_and_leaves_global_state_alone(name, device):
    points, before = blobs(600, 8).to(device), torch.get_rng_state()
    first, again, other = (
        ENCODERS[name](8).to(device).fit(points, seed=seed, max_samples=300)([points]) for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_a_million_rows_go_through_in_pieces(monkeypatch):
    encoder, bag, sizes = fitted("lasc"), blobs(1000, 8), []
    expected, pool = encoder([bag]), encoder._pool_cells
    monkeypatch.setattr(encoder, "_pool_cells", lambda rows: sizes.append(len(rows.values)) or pool(rows))
    close(encoder([bag.repeat(1000, 1)]), expected, 1e-3)
    assert max(sizes) < sum(sizes) == 10**6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.fit(torch.full((50, 8), torch.nan)), "NaN or infinite"),
        (lambda e: e.fit(torch.full((50, 8), torch.inf)), "NaN or infinite"),
        (lambda e: e.fit(blobs(4, 8)), "needs at least as many descriptors, and there are 4"),
        (lambda e: e.fit(blobs(50, 8) * 1e20), "rescale"),
        (lambda e: e.fit(blobs(50, 9)), "D=9 but in_features=8"),
        (lambda e: e(torch.zeros(1, 4, 9)), "D=9 but in_features=8"),
        (lambda e: e([blobs(3, 8), None]), "bag 1 is None"),
        (lambda e: e.fit([blobs(30, 8), None]), "bag 1 is None"),
        (lambda e: e.fit_batches([[None, blobs(30, 8)]]), "bag 0 is None"),
        (lambda e: e([blobs(3, 8), torch.zeros(8)]), r"bag 1 must have shape \(N, D\)"),
        (lambda e: e(["slide.npy"]), "bag 0 must be a tensor or an array of numbers"),
        (lambda e: e(torch.zeros(1, 4, 8).numpy()), "use lt.BagEncoder"),
        (lambda e: e(torch.zeros(1, 8, 2, 3), torch.ones(1, 3, 2).bool()), r"shape \(1, 2, 3\)"),
        (lambda e: e(torch.zeros(4, 8)), r"pass \[bag\]"),
        (lambda e: e(torch.zeros(1, 4, 8), mask=torch.ones(1, 4)), "must be bool"),
        (lambda e: e.with_settings(pyramid=PYRAMID)(torch.zeros(1, 4, 8)), "needs positions"),
        (
            lambda e: e.with_settings(pyramid=PYRAMID)(torch.zeros(1, 4, 8), xy=torch.full((4, 2), 9)),
            "must lie in",
        ),
        (lambda e: ENCODERS["lasc"](8)(torch.zeros(1, 4, 8)), "not fitted"),
        (lambda e: e.with_settings(backend="triton").double()(torch.zeros(1, 4, 8)), "'triton' cannot run"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call(fitted("lasc"))
