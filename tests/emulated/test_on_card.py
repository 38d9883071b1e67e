"""To run one of the files by hand, name it: `pytest tests/emulated/on_card_classes.py -k LASC`."""

from pathlib import Path

import pytest
import torch

from tests.helpers import python


@pytest.mark.slow
@pytest.mark.skipif(not torch.version.cuda, reason="the emulation needs a build of torch for CUDA")
def test_everything_on_the_emulated_card(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    files = sorted(Path(__file__).parent.glob("on_card_*.py"))
    # The failures then come with the helper's message, which shows the errors' stream.
    program = "import sys, pytest; sys.stdout = sys.stderr; sys.exit(pytest.main(sys.argv[1:]))"
    python("-c", program, "-q", "--tb=short", "--capture=sys", "-p", "no:cacheprovider", *files)
