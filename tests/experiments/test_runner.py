import itertools
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import lasc_torch as lt
from lasc_torch._support import progress
from lasc_torch._support.registration import register
from lasc_torch.experiments import classifiers, dictionaries, runner
from lasc_torch.experiments.cache import fetch
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.reduction_study import Study
from lasc_torch.experiments.toml_files import read_config
from lasc_torch.features.base import Features
from tests.helpers import PYRAMID, ROOT, TORCHRUN, close, python, write_voc

CONFIG = """
C = [1, 10]
heat_map = true
[data]
train_per_class = [4]
repeats = 2
[features]
bin_sizes = [4]
[[method]]
name = "a|b $x$"
size = 4
published = [50]
sweep = { subspace_dim = [2, 4], block_norm = [1, 0.5] }
search = { sigma = [0.1, 0.3] }
[[method]]
name = "words"
encoder = "llc"
size = 8
augment = true
"""
CPU = torch.device("cpu")


@pytest.fixture
def config_file(tmp_path):
    (file := tmp_path / "config.toml").write_bytes(("\ufeff" + CONFIG.replace("\n", "\r\n")).encode())
    return file


@pytest.fixture
def run(config_file, stripes, tmp_path):
    def run(out="out", data=stripes, overrides=(), **options):
        return runner.run(read_config(config_file, Config, overrides), data, tmp_path / out, CPU, **options)

    return run


def _scores(out):
    found = {file.name: fetch(file, CPU) for file in (out / "cache").glob("*.safetensors")}
    return {name: tensors["scores"] for name, tensors in found.items() if "scores" in tensors}


def test_a_report_with_shared_stages(run, tmp_path):
    summary, out = run(), tmp_path / "out"
    assert summary["mean_class_accuracy"] == 1
    assert len(summary["results"]) == 5
    assert json.loads((out / "results.json").read_text())["versions"]["torch"]
    assert (
        r"| a\|b \$x\$, subspace\_dim = 2, block\_norm = 1 | 128 | 100.0 ± 0.0 | 50.0 |"
        in (out / "report.md").read_text()
    )
    for suffix in ("png", "pdf"):
        assert {file.stem for file in out.glob(f"*.{suffix}")} == {"results", "confusion", "proximities"}
    n_dictionaries = len(list((out / "cache").glob("*.safetensors"))) - len(_scores(out))
    assert (len(_scores(out)), n_dictionaries) == (2 * 9, 2 * 2)
    assert not list((out / "cache/scratch").iterdir())


@pytest.mark.slow
def test_stopped_at_any_write_it_resumes_to_the_same_bits(run, tmp_path, monkeypatch):
    run("whole", overrides=(once := ["data.repeats = 1", "heat_map = false"]))
    writes = 0

    def stopping(write):
        def wrapped(*arguments):
            nonlocal writes
            result, writes = write(*arguments), writes + 1
            if writes % 3 == 0:
                raise KeyboardInterrupt
            return result

        return wrapped

    for stage, name in itertools.product((dictionaries, classifiers), ("store", "write_shard")):
        monkeypatch.setattr(stage, name, stopping(getattr(stage, name)))
    for _ in range(30):
        try:
            run(overrides=once)
            break
        except KeyboardInterrupt:
            continue
    expected, found = _scores(tmp_path / "whole"), _scores(tmp_path / "out")
    assert writes == 2 + 2 + 5 + 3 * 9, "every file is written once"
    assert all(torch.equal(found[name], scores) for name, scores in expected.items())


@pytest.mark.slow
def test_a_changed_image_or_config_is_never_served_stale_work(run, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    assert "dictionary" in run(data=data)["seconds"]
    assert "encoding" not in run(data=data)["seconds"]
    shutil.copy(data / "test/upright/0.png", data / "test/flat/0.png")
    changed = run(data=data)
    assert changed["mean_class_accuracy"] == pytest.approx(8 / 9)
    assert "dictionary" not in changed["seconds"], "test images must not reach the dictionary"
    assert "dictionary" in run(data=data, overrides=["features.stride = 5"])["seconds"]


@pytest.mark.slow
def test_a_bad_image_stops_the_run_at_once_or_is_listed(run, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    (data / "test/flat/1.png").write_text("?")
    with pytest.raises(ValueError, match=r"flat/1\.png"):
        run(data=data)
    summary = run(data=data, skip_unreadable=True)
    assert (len(summary["skipped"]), summary["mean_class_accuracy"]) == (1, 1)


@pytest.mark.slow
def test_two_processes_give_one_process_s_result(config_file, tmp_path, monkeypatch):
    # Several processes never take faiss, whose rounding leads k-means elsewhere.
    monkeypatch.setitem(sys.modules, "faiss", None)
    rng = np.random.default_rng(0)
    for i in range(280):
        (folder := tmp_path / "data" / str(i % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(24, 24), dtype=np.uint8)).save(folder / f"{i}.png")
    # On noise, rounding could decide between two costs.
    overrides = ["data.train_per_class = [70]", "data.repeats = 1", "features.stride = 8", "C = [1]"]
    runner.run(read_config(config_file, Config, overrides), tmp_path / "data", tmp_path / "one", CPU)
    flags = ["--data", tmp_path / "data", "--out", tmp_path / "two", "--device=cpu", "--json"]
    printed = python(
        *TORCHRUN, "-m", "lasc_torch", "run", config_file, *flags, *(f"--set={o}" for o in overrides)
    )
    assert json.loads(printed)["processes"] == 2
    one, two = _scores(tmp_path / "one"), _scores(tmp_path / "two")
    assert len(one) == len(two) == 9
    for name, scores in one.items():
        # The Gram matrix rounds differently, and the SVM may then stop elsewhere within its tolerance.
        close(two[name], scores, 1e-2)
    kept = {file.name: fetch(file, CPU) for file in (tmp_path / "one/cache").glob("*.safetensors")}
    dictionaries = {name: tensors for name, tensors in kept.items() if "0.fitted" in tensors}
    assert len(dictionaries) == 2
    for name, tensors in dictionaries.items():
        torch.testing.assert_close(fetch(tmp_path / "two/cache" / name, CPU), tensors)


@register
class Patches(Features):
    """Every fourth 4 x 4 patch, times a factor that is kept as a network keeps its weights."""

    out_features = 16
    factor = 1.0

    def __init__(self, stride=8):
        super().__init__()
        self.stride = stride
        self.register_buffer("weight", torch.tensor(self.factor))

    def describe(self, images):
        patches = torch.nn.functional.unfold(images.mean(1, keepdim=True), 4, stride=self.stride).mT
        return self.weight * patches, patches.new_full((patches.shape[1], 2), 0.5)


@register
class PlainVLAD(lt.VLAD):
    def normalize(self, pooled):
        return torch.nn.functional.normalize(pooled.flatten(1))


@pytest.mark.parametrize(
    ("features", "method", "build"),
    [
        (
            {"bin_sizes": [4]},
            {"size": 4, "subspace_dim": 3},
            lambda: (lt.DenseSIFT((4,)), lt.LASC(128, 4, 3, pyramid=PYRAMID)),
        ),
        (
            {"extractor": "Patches", "settings": {"stride": 4}},
            {"encoder": "PlainVLAD", "size": 3},
            lambda: (Patches(4), PlainVLAD(16, 3)),
        ),
    ],
    ids=["sift", "registered"],
)
def test_it_measures_what_the_classifier_builds(features, method, build, stripes, tmp_path):
    config = Config(seed=3, max_samples=900, features=features, method=[{"name": "one", **method}])
    runner.run(config, stripes, tmp_path, CPU)
    model = lt.ImageClassifier(*build(), max_samples=900, random_state=3, device="cpu")
    model.fit(*lt.class_folders(stripes / "train"))
    kept = [fetch(file, CPU) for file in (tmp_path / "cache").glob("*.safetensors")]
    [dictionary] = [tensors for tensors in kept if "0.fitted" in tensors]
    for name, tensor in model.encoder_._tensors().items():
        assert torch.equal(dictionary[f"0.{name}"], tensor), name
    [scores] = _scores(tmp_path).values()
    close(scores, model.decision_function(lt.class_folders(stripes / "test")[0]), 1e-5)


def test_a_backbone(stripes, tmp_path):
    pytest.importorskip("timm")
    features = {"backbone": "resnet10t", "settings": {"layer": "layer1", "sizes": [32], "pretrained": False}}
    config = Config(features=features, method=[{"name": "deep", "subspace_dim": 4}])
    [row] = runner.run(config, stripes, tmp_path, CPU)["results"]
    assert (row["settings"]["in_features"], row["code_size"]) == (64, 8 * 4)
    assert row["accuracy"] > 0.6


def test_splits_share_the_descriptors_that_memory_holds(stripes, tmp_path, monkeypatch):
    described = []
    describe = Patches.describe
    monkeypatch.setattr(
        Patches, "describe", lambda self, images: described.extend(images) or describe(self, images)
    )
    data = {"train_per_class": [4, 6], "repeats": 2}
    config = Config(data=data, features={"extractor": "Patches"}, method=[{"name": "one", "subspace_dim": 2}])
    runner.run(config, stripes, tmp_path, CPU)
    assert len(described) == 27


def test_a_search_is_judged_by_cross_validation_also_with_a_single_cost(stripes, tmp_path):
    """Every bag of one word has the same code."""
    method = {"name": "words", "encoder": "bag-of-words", "pyramid": [[1, 1]], "search": {"size": [1, 16]}}
    config = Config(C=[10], features={"bin_sizes": [4]}, method=[method])
    [row] = runner.run(config, stripes, tmp_path, CPU)["results"]
    assert row["splits"][0]["chosen"] == {"size": 16}


@pytest.mark.slow
def test_other_weights_are_never_served_stale_work(stripes, tmp_path, monkeypatch):
    def stages():
        config = Config(features={"extractor": "Patches"}, method=[{"name": "one", "subspace_dim": 2}])
        return runner.run(config, stripes, tmp_path, CPU)["seconds"]

    stages()
    assert "dictionary" not in stages()
    monkeypatch.setattr(Patches, "factor", 2.0)
    assert "dictionary" in stages()


@pytest.mark.slow
def test_only_its_own_files_are_deleted(run, tmp_path):
    scratch = tmp_path / "out/cache/scratch"
    mine = [
        scratch / "notes.txt",
        scratch / "codes-0.npy",
        scratch / "mine/a.npy",
        scratch / ".partial-notes/a",
    ]
    killed_write = (
        "import os, sys, pathlib; from lasc_torch._support.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("content")
    python("-c", killed_write, scratch / "part.npy")
    assert list(scratch.glob(".partial-*/**/part.npy"))
    run(overrides=["data.repeats = 1", "heat_map = false"])
    assert sorted(file for file in scratch.rglob("*") if file.is_file()) == sorted(mine)


def test_an_output_among_the_images_is_refused(run, stripes, tmp_path):
    data = shutil.copytree(stripes / "train", tmp_path / "data")
    with pytest.raises(ValueError, match="choose a place outside"):
        run(out="data/runs", data=data)
    assert not (data / "runs").exists()


@pytest.mark.slow
def test_an_output_beside_train_and_test_is_never_a_class(run, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    for _ in range(2):
        assert run(out="data/runs", data=data, overrides=["data.repeats = 1"])["n_classes"] == 3


def test_many_test_images_with_nothing_to_describe_are_refused(run, stripes, tmp_path):
    data = shutil.copytree(stripes, tmp_path / "data")
    for file in (data / "test/flat").iterdir():
        Image.new("L", (64, 64), 200).save(file)
    with pytest.raises(ValueError, match=r"flat/1\.png"):
        run(data=data, overrides=["data.repeats = 1", "heat_map = false"])


@pytest.mark.slow
@pytest.mark.parametrize("has_test_lists", [False, True])
def test_voc_is_validated_on_its_own_lists_and_says_so(run, stripes, tmp_path, has_test_lists):
    train, val = (sorted((stripes / part).rglob("*.png")) for part in ("train", "test"))
    parts = {"train": train, "val": val, "trainval": train + val} | ({"test": val} if has_test_lists else {})
    root = write_voc(tmp_path / "VOC2007", parts)
    for image in root.glob("JPEGImages/test*"):
        image.unlink()
    overrides = ["data.train_per_class = []", "data.repeats = 1", "data.benchmark = 'voc2007'"]
    overrides += ["data.validation = true"] * has_test_lists
    lines = []
    summary = run(data=root, overrides=overrides, announce=lines.append)
    assert (summary["title"], summary["mean_average_precision"]) == ("LASC (train to val)", 1)
    assert "18 images to train on, 9 to score" in lines[-1]
    assert ("no test lists" in lines[0]) != has_test_lists
    header = "| mean average precision, train to val | published, other split |"
    assert header in (tmp_path / "out/report.md").read_text()


@pytest.mark.slow
def test_the_log_tells_the_disk_and_the_time_left(run, tmp_path, monkeypatch):
    clock = itertools.count(step=45)
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    run(overrides=["data.repeats = 1", "heat_map = false"])
    log = (tmp_path / "out/run.log").read_text()
    assert "GB of disk" in log.splitlines()[0]
    assert "Fitting SVMs: 1 of 9, 0:06:00 left" in log


@pytest.mark.slow
def test_voc_s_protocol(run, stripes, tmp_path):
    train, test = (sorted((stripes / part).rglob("*.png")) for part in ("train", "test"))
    root = write_voc(tmp_path / "VOCdevkit/VOC2007", {"trainval": train, "test": test})
    overrides = ["data.train_per_class = []", "data.repeats = 1"]
    assert run(data=root, overrides=overrides)["mean_average_precision"] == 1
    assert (tmp_path / "out/precision-recall.png").exists()
    (root / "JPEGImages/test3.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"1 of 27.*VOCtest"):
        run(data=root, overrides=overrides)


@pytest.mark.parametrize("file", sorted((ROOT / "configs").glob("*.toml")), ids=lambda file: file.stem)
def test_shipped_configs_are_valid(file):
    if file.stem in ("reduce", "awa2"):
        assert read_config(file, Study).genetic
    else:
        config = read_config(file, Config)
        assert config.variants() or config.presets


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.repeat = 3", "unknown key 'repeat'; did you mean 'repeats'"),
        ("titel = 'x'", "did you mean 'title'"),
        ("method.subspce_dim = 3", "no setting 'subspce_dim'"),
        ("method.size = 10_000_000", "from 1 to 262,144"),
        ("features.stride = '4'", "features.stride: .*integer"),
        ("features.stride = 0", "stride must be"),
        (f"method.sweep = {{ k = {list(range(999))} }}", "the limit is 256"),
        ("features.extractor = 'Nobody'", "bin_sizes is a setting of dense SIFT"),
        ("features = {extractor = 'Nobody', bin_sizes = [4, 6, 8, 10, 12]}", "no extractor 'Nobody'"),
        ("features.value_range = [9, 1]", "value_range"),
        ("seed = ", "config.toml: Invalid value"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_configs(config_file, override, message):
    with pytest.raises(ValueError, match=message):
        read_config(config_file, Config, [override])
