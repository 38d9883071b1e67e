"""A command loads no more than it needs."""

import pytest

from tests.helpers import python

# scikit-learn itself loads pandas and scipy.stats, and typer loads pydantic.
NOT_FOR_PREDICTING = {
    "faiss",
    "h5py",
    "imagecodecs",
    "jinja2",
    "kornia",
    "matplotlib",
    "onnx",
    "rich.progress",
    "scipy.io",
    "sklearn.metrics",
    "sklearn.model_selection",
    "sympy",
    "tifffile",
    "timm",
    "torch._dynamo",
    "torch._inductor",
    "torchvision",
    "transformers",
    "lasc_torch.experiments",
    "lasc_torch.reduction",
    "lasc_torch.tasks.classify.bags",
}
NOT_FOR_HELP = {"jinja2", "matplotlib", "numpy", "pandas", "PIL", "scipy", "sklearn", "torch"}

PROGRAM = """
import atexit, sys
from lasc_torch.__main__ import main

atexit.register(lambda: print(*sys.modules))
main()
"""


def loaded_by(*arguments):
    modules = set(python("-c", PROGRAM, *arguments).splitlines()[-1].split())
    assert "lasc_torch.cli.main" in modules
    return modules


@pytest.mark.slow
def test_predicting_one_image(model, stripes):
    assert not loaded_by("predict", model, stripes / "test/flat/0.png", "--device=cpu") & NOT_FOR_PREDICTING


@pytest.mark.parametrize("command", [(), ("fit",)])
def test_help(command):
    assert not loaded_by(*command, "--help") & NOT_FOR_HELP
