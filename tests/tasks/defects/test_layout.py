import numpy as np
import pytest
import torch

import lasc_torch as lt
from lasc_torch.tasks.defects.layout import Layout
from testbed.assemblies import FAULTS, Assembly
from tests.tasks.tiles import frames, small_features

SEATS = [(4, 4), (4, 32), (32, 16)]


def _boards(count, seed, seats=SEATS):
    """Parts that fill whole patches, so that no place looks new wherever they lie."""
    board = np.full((1, 48, 48, 3), 80)
    for top, left in seats:
        board[:, top : top + 8, left : left + 8] = (220, 180, 40)
    return frames(board, count, seed, noise=4)


@pytest.fixture(scope="module")
def detector():
    return lt.AnomalyDetector(small_features(), distinct_parts=True, max_samples=3000).fit(_boards(39, 0))


@pytest.mark.parametrize(
    ("seats", "wrong"),
    [(SEATS[:2], [(32, 16)]), ([*SEATS, (20, 36)], [(20, 36)]), ([*SEATS[1:], (20, 4)], [(4, 4), (20, 4)])],
)
def test_a_part_that_is_missing_doubled_or_moved_is_found_where_it_is(detector, seats, wrong):
    boards = _boards(10, 1, seats)
    assert (detector.predict(boards) == -1).all()
    heat = detector.inspect(boards[0]).heat
    assert all(heat[top + 4, left + 4] > 1 for top, left in wrong)
    assert heat[8, 36] < 1
    without_layout = lt.AnomalyDetector(small_features(), detector.encoder_, distinct_parts=True)
    assert (without_layout.fit(_boards(39, 2)).predict(boards) == -1).sum() <= 3


def test_a_change_all_over_does_not_hide_a_flaw(detector):
    [board] = _boards(1, 1) + np.uint8(25)
    board[20:24, 36:40] = np.random.default_rng(0).integers(60, 150, (4, 4, 3))
    heat = detector.inspect(board).heat
    assert heat[22, 38] == pytest.approx(heat.max(), 0.1)
    assert heat[22, 38] > 1.25 * np.median(heat)


def test_the_rate_holds_with_a_layout_of_few_parts():
    detector = lt.AnomalyDetector(small_features(), distinct_parts=True, false_alarm_rate=0.2)
    alarms = [detector.fit(_boards(4, seed)).predict(_boards(20, 100 + seed)) == -1 for seed in range(15)]
    assert np.mean(alarms) < 0.27


def test_a_part_that_is_taken_in_is_ordinary_and_none_gets_stranger():
    cells = torch.randn(120, 64, 200, generator=torch.Generator().manual_seed(0))
    good, odd, others = cells[:20], 5 * cells[20:100], cells[100:]
    layout = Layout.of(good)
    assert layout(odd).min() > 2
    assert layout.with_parts(odd[:9])(odd[:9]).max() < 1
    assert (layout.with_parts(odd)(others) <= layout(others)).all()
    assert layout.with_parts(odd).added.shape == layout.with_parts(odd[:60]).added.shape


@pytest.mark.slow
def test_the_default_catches_faulty_assemblies(data):
    assembly = Assembly(7)
    detector = lt.AnomalyDetector().fit(assembly.pictures(range(19)))
    assert all((detector.predict(assembly.pictures(range(50, 55), fault)) == -1).all() for fault in FAULTS)
