import json

import pytest
import torch

import lasc_torch as lt
from lasc_torch.experiments import runner
from lasc_torch.experiments.cache import fetch
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.toml_files import read_config
from tests.helpers import TORCHRUN, close, forbid, python, write_voc

CPU = torch.device("cpu")
CONFIG = """
max_samples = 8000
[features]
bin_sizes = [4]
position = 0.5
[[method]]
name = "whole"
preset = "compact"
[[method]]
name = "small"
size = 4
subspace_dim = 4
"""


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "config.toml").write_text(CONFIG)
    return tmp_path / "config.toml"


def test_a_preset_gives_the_classifier_s_scores_and_is_not_run_twice(
    config_file, stripes, tmp_path, monkeypatch
):
    config = read_config(config_file, Config)
    whole, small = runner.run(config, stripes, tmp_path / "out", CPU)["results"]
    model = lt.ImageClassifier(preset="compact", max_samples=8000, precision="float32", device="cpu")
    model.fit(*lt.class_folders(stripes / "train"))
    [stored] = [
        each
        for file in (tmp_path / "out/cache").glob("*.safetensors")
        if "share of upright" in (each := fetch(file, CPU))
    ]
    close(stored["scores"], model.decision_function(lt.class_folders(stripes / "test")[0]))
    assert (whole["name"], whole["code_size"]) == ("whole", model.encoder_.out_features)
    assert whole["splits"][0]["chosen"]["share of upright"] == model.shares_["upright"]
    assert (small["code_size"], small["settings"]["in_features"]) == (32, 130)

    forbid(lt.DenseSIFT, monkeypatch)
    monkeypatch.setattr(lt.LinearSVM, "fit", None)
    assert runner.run(config, stripes, tmp_path / "out", CPU)["results"] == [whole, small]


@pytest.mark.slow
def test_the_flag_replaces_the_methods_and_processes_share_the_work(config_file, stripes, tmp_path):
    flags = ["--data", stripes, "--out", tmp_path / "out", "--device=cpu", "--json", "--set=data.repeats=2"]
    printed = python(*TORCHRUN, "-m", "lasc_torch", "run", config_file, "--preset=compact", *flags)
    [row] = json.loads(printed)["results"]
    assert (row["name"], row["mean_class_accuracy"], len(row["splits"])) == ("compact", 1, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method.k = 1", "drop k"),
        ("method.preset = 'small'", "compact"),
        ("heat_map = true", "heat_map needs"),
    ],
)
def test_what_a_preset_would_pass_over_is_refused(config_file, override, message):
    with pytest.raises(ValueError, match=message):
        read_config(config_file, Config, [override])


def test_a_preset_keeps_its_own_sample_size_on_a_voc_with_no_test_lists(stripes, tmp_path, monkeypatch):
    train, val = (sorted((stripes / part).rglob("*.png")) for part in ("train", "test"))
    root = write_voc(tmp_path / "VOC2007", {"train": train, "val": val, "trainval": train + val})

    def stop(encoder, batches, *, seed, max_samples):
        raise InterruptedError(max_samples)

    monkeypatch.setattr(lt.SymmetricLASC, "fit_batches", stop)
    config = Config(data={"benchmark": "voc2007"}, method=[{"name": "whole", "preset": "compact"}])
    with pytest.raises(InterruptedError) as stopped:
        runner.run(config, root, tmp_path / "out", CPU)
    assert stopped.value.args == (lt.SymmetricLASC(130, 256, 64).default_max_samples,)
