import os
import signal

import pytest

import lasc_torch as lt
from tests.cli.helpers import lasc


@pytest.mark.parametrize(
    ("number", "message"),
    [(signal.SIGINT, "Interrupted"), (signal.SIGTERM, "Terminated"), (signal.SIGHUP, "Terminated")],
)
def test_a_signal_leaves_no_partial_file(number, message, model, stripes, tmp_path, monkeypatch):
    def batches_cut_short(*_):
        assert list(tmp_path.glob(".partial-*"))
        os.kill(os.getpid(), number)
        yield

    monkeypatch.setattr(lt.ImageClassifier, "transform_batches", batches_cut_short)
    # A job in the background, or under nohup, starts with some signals ignored.
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    earlier = signal.signal(number, usual)
    try:
        result = lasc("encode", model, stripes / "test", "-o", tmp_path / "codes.npy", code=128 + number)
    finally:
        afterwards = signal.signal(number, earlier)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
    assert afterwards == usual


def test_ctrl_c_during_a_fit(stripes, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(lt.DenseSIFT, "sample", interrupt)
    assert "Interrupted" in lasc("fit", stripes / "train", "-o", tmp_path / "model", code=130).stderr
    assert not list(tmp_path.iterdir())
