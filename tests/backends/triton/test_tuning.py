"""Triton's own autotuner, with the interpreter or the card under it and a clock that the test sets."""

import pytest
import torch
import triton

from lasc_torch.backends.torch import project as in_torch
from lasc_torch.backends.triton import launch, project
from lasc_torch.backends.triton.cases import Sizes, usual_cases
from lasc_torch.backends.triton.tiles import MOST_TILES, Tile, tiles_for
from tests.helpers import close

TILES = (Tile(64, 16, 4, "ieee"), Tile(128, 32, 8, "ieee"))


@pytest.fixture
def timed_calls(monkeypatch, tmp_path):
    """The calls that were timed. Each is faster than the one before."""
    calls = []

    def clock(call, quantiles):
        call()
        call()
        calls.append(call)
        return [1 / len(calls)] * 3

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.Autotuner, "do_bench", staticmethod(clock))
    monkeypatch.setattr(launch, "tiles_for", lambda *_: TILES)
    monkeypatch.setattr(launch, "LEAST_ROWS_TO_TUNE", 50)
    launch._tuner.cache_clear()
    yield calls
    launch._tuner.cache_clear()


def _case(op, device, n_rows=60, dim=20):
    return usual_cases(op, Sizes(n_rows, dim, 2, 4, 2))[0].arguments(device)


def test_tiles_are_timed_once_for_a_shape_whatever_the_number_of_rows(timed_calls, device):
    for n_rows in (60, 61, 200):
        case = _case("project", device, n_rows)
        close(project.project(*case), in_torch.project(*case))
    assert len(timed_calls) == len(TILES)
    project.project(*_case("project", device, dim=21))
    assert len(timed_calls) == 2 * len(TILES)


def test_timing_leaves_no_trace_in_an_output_that_is_added_to(timed_calls, device):
    case = _case("project_backward", device)
    for found, expected in zip(
        project.project_backward(*case), in_torch.project_backward(*case), strict=True
    ):
        close(found, expected)
    assert len(timed_calls) == 2 * len(TILES)


@pytest.mark.parametrize("reason", ["few rows", "switch", "deterministic", "capture"])
def test_nothing_is_timed_when_it_must_not_be(reason, timed_calls, device, monkeypatch):
    if reason == "switch":
        monkeypatch.setenv("LASC_AUTOTUNE", "0")
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: reason == "deterministic")
    monkeypatch.setattr(launch, "is_capturing", lambda device: reason == "capture")
    case = _case("project", device, 49 if reason == "few rows" else 60)
    close(project.project(*case), in_torch.project(*case))
    assert not timed_calls


@pytest.mark.parametrize("chip", [75, 80, 86, 89, 90, 100, 120, 130])
def test_the_default_precision_has_only_exact_modes_and_the_self_check_reaches_every_tile(chip):
    tiles = tiles_for(chip, "float32", "pairs", 128, 64)
    assert {tile.mode for tile in tiles} <= {"ieee", "tf32x3"}
    assert 1 <= len(tiles) <= MOST_TILES
