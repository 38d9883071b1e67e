"""How large the pieces are, and what happens when memory runs out all the same."""

import pytest
import torch

from lasc_torch._support import resources
from lasc_torch.backends.budget import Extent, piece_limit
from tests.helpers import PYRAMID, close, fitted, random_bags

CUDA = torch.device("cuda")
PHOTOS = Extent(rows=64 * 52_590, bags=64)
LASC_FLOATS = (188, 12 * 256 * 128)


def _with_room_for(encoder, most_rows, most_bags=10**6):
    """Make pooling run out of memory on a larger piece. Returns the list of the sizes tried."""
    pool = encoder._pool_cells
    tried = []

    def limited(rows):
        tried.append(len(rows.values))
        if len(rows.values) > most_rows or rows.n_bags > most_bags:
            raise torch.OutOfMemoryError("injected")
        return pool(rows)

    encoder._pool_cells = limited
    return tried


@pytest.mark.parametrize(("name", "settings"), [("lasc", {}), ("llc", {"pooling": "max"})])
@pytest.mark.parametrize("form", ["bags", "list", "tokens"])
def test_pieces_halve_until_they_fit(name, settings, form):
    encoder = fitted(name, pyramid=PYRAMID, power=1.0, **settings)
    bags = random_bags([300] * 4 if form == "tokens" else [40, 0, 50, 1000, 30, 80], 8)
    bags.values.requires_grad_()
    arguments = {
        "bags": (bags,),
        "list": ([bags[i : i + 1] for i in range(len(bags))],),
        "tokens": (bags.values.view(4, 300, 8), None, bags.xy.view(4, 300, 2)),
    }[form]
    expected = encoder(*arguments)
    tried = _with_room_for(encoder, 200)
    codes = encoder(*arguments)
    close(codes, expected)
    close(*(torch.autograd.grad(each[:, ::3].sum(), bags.values)[0] for each in (codes, expected)))
    assert tried[0] == 1200
    assert 1 <= sum(size > 200 for size in tried) <= 3


def test_the_number_of_bags_halves_too():
    encoder = fitted("vlad")
    bags = random_bags([1] * 16, 8)
    expected = encoder(bags)
    tried = _with_room_for(encoder, 100, most_bags=5)
    close(encoder(bags), expected)
    assert tried == [16, 8, 4, 4, 4, 4]


def test_when_nothing_fits_the_error_comes_through():
    encoder = fitted("lasc")
    _with_room_for(encoder, 0)
    with pytest.raises(torch.OutOfMemoryError, match="injected"):
        encoder(random_bags([500, 500], 8))


@pytest.fixture
def card(monkeypatch):
    state = {"free": 14e9, "capturing": False}
    monkeypatch.setattr(resources, "free_memory", lambda device: int(state["free"]))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state["capturing"])
    return state


def test_64_photos_are_one_piece_on_a_card_with_room(card):
    limit = piece_limit(CUDA, PHOTOS, *LASC_FLOATS)
    assert limit.rows >= PHOTOS.rows
    assert limit.bags >= PHOTOS.bags


@pytest.mark.parametrize("free", [1e8, 1e9, 3e9, 8e9])
def test_a_piece_takes_a_quarter_to_a_half_of_the_free_memory(card, free):
    card["free"] = free
    assert 0.24 * free <= piece_limit(CUDA, PHOTOS, *LASC_FLOATS).rows * LASC_FLOATS[0] * 4 <= free / 2


def test_no_piece_reaches_two_to_the_31_numbers_on_any_card(card):
    card["free"] = 1e12
    assert piece_limit(CUDA, Extent(10**8, 1), *LASC_FLOATS).rows * 128 < 2**31


def test_the_card_is_not_asked_for_small_work_or_during_a_capture(card):
    del card["free"]
    assert piece_limit(CUDA, Extent(6272, 32), 188, 2048).rows >= 6272
    card["capturing"] = True
    assert piece_limit(CUDA, PHOTOS, *LASC_FLOATS).rows < PHOTOS.rows
