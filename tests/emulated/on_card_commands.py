"""Every command, on the emulated card. Each runs once, in this order, and may use what the others wrote."""

import json
import shutil
from contextlib import nullcontext

import pytest
import torch
import typer
from PIL import Image
from sklearn.datasets import load_digits
from torch.utils._python_dispatch import _disable_current_modes

from lasc_torch.cli.main import app
from tests.cli.helpers import lasc

SMALL = "--size 4 --subspace-dim 4 --bin-sizes 4 --pyramid 1x1,2x1"
DEEP = "--backbone {backbone} --image-sizes 32"
ON_THE_CARD = {
    "fit": f"{{train}} -o model {SMALL} --cv 2",
    "predict": "model {test} --probabilities",
    "evaluate": "model {test} --report page.html",
    "encode": "model {test} {train} -o codes.npy",
    "reduce": "codes.npy --labels codes.paths.txt --methods pca --sizes 2 -o study",
    "run": "config.toml --data {train} -o runs",
    "demo": "",
    "index build": f"{{train}} -o index {DEEP}",
    "index add": "index {test}/flat",
    "index sync": "index {test}",
    "index duplicates": "index --report copies.html",
    "index search": "index {test}/flat --report matches.html",
    "index evaluate": "index {test}",
    "anomaly fit": f"{{train}} -o detector {DEEP}",
    "anomaly add": "detector {test}/flat -o added",
    "anomaly score": "detector {test}/flat --overlays overlays",
    "anomaly evaluate": "detector parts",
    "anomaly calibrate": "detector parts -o calibrated",
}
WITHOUT_WORK_FOR_IT = {
    "info": "",
    "index remove": "index {test}/flat",
    "export": "model -o model.onnx --image-size 32,32",
}
CONFIG = """
C = [1, 10]
data = { train_per_class = [3] }
features = { bin_sizes = [4] }
method = [{ name = "LASC", size = 4, subspace_dim = 4 }]
"""


@pytest.fixture(scope="module")
def places(stripes, tmp_path_factory):
    """The working folder, with what the commands read, and the paths that their lines name."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("commands")
    (folder / "config.toml").write_text(CONFIG)
    shutil.copytree(stripes / "test/flat", folder / "parts/test/good")
    for file in shutil.copytree(stripes / "test/flat", folder / "parts/test/stain").iterdir():
        image = Image.open(file).convert("RGB")
        image.paste("red", (10, 10, 40, 40))
        image.save(file)
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 32,
        "patch_size": 4,
    }
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder / "network")
    (folder / "network/preprocessor_config.json").write_text(
        '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield {"train": stripes / "train", "test": stripes / "test", "backbone": folder / "network"}


@pytest.mark.parametrize("command", ON_THE_CARD | WITHOUT_WORK_FOR_IT)
def test_command(command, card, places, monkeypatch):
    # The demo's own 1,797 digits would take most of this file's time.
    monkeypatch.setattr("lasc_torch.experiments.demo.load_digits", _every_ninth_digit)
    line = (ON_THE_CARD | WITHOUT_WORK_FOR_IT)[command].format(**places)
    # Export must keep to the CPU. Unwatched, the card fails on any use, and the tracer runs at full speed.
    with card.counting() as counts, _disable_current_modes() if command == "export" else nullcontext():
        printed = json.loads(lasc(*command.split(), *line.split(), "--json").stdout)
    assert counts.operators or command in WITHOUT_WORK_FOR_IT
    if command in ("evaluate", "demo"):
        assert printed["accuracy"] > 0.85
    if command == "info":
        assert (printed["device"], printed["backend"]) == ("cuda (CUDA is present)", "triton")


def _every_ninth_digit():
    digits = load_digits()
    digits.images = digits.images[::9]
    digits.target = digits.target[::9]
    return digits


def _names(command, prefix=""):
    for name, child in command.commands.items():
        yield from _names(child, f"{name} ") if hasattr(child, "commands") else [prefix + name]


def test_every_command_is_run():
    assert set(_names(typer.main.get_command(app))) == set(ON_THE_CARD | WITHOUT_WORK_FOR_IT)
