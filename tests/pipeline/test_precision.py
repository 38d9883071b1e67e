"""What `precision` means to a task."""

import pytest
import torch

import lasc_torch as lt
from lasc_torch.backends import cpu
from lasc_torch.backends.cpu import native
from lasc_torch.backends.triton.tiles import INTERPRETER, tiles_for
from lasc_torch.pipeline import precision
from lasc_torch.tasks.classify.stages import default_encoder, stages
from lasc_torch.tasks.export.onnx_files import task_outputs
from tests.cli.helpers import facts, refusal
from tests.helpers import ROOT, close, small_classifier
from tests.tasks.tiles import small_features, tiles

CPU = torch.device("cpu")
built = pytest.mark.skipif(not native.instruction_sets(), reason="the CPU kernels are not built")


@pytest.fixture
def _quick_processor(monkeypatch):
    monkeypatch.setattr(cpu, "has_quick_bytes", lambda: True)
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: True)


def _chosen(features, name="lasc", **settings):
    encoder = default_encoder(features, name, size=8, **settings)
    precision.set_precision("auto", features, encoder, CPU)
    return encoder.precision


@built
@pytest.mark.usefixtures("_quick_processor")
def test_auto_takes_bytes_only_for_what_was_measured(monkeypatch):
    assert _chosen(lt.DenseSIFT()) == _chosen(lt.WithPosition(lt.DenseSIFT())) == "int8"
    for features in (lt.DenseSIFT(transform="dirichlet"), lt.DenseColor(), small_features()):
        assert _chosen(features, subspace_dim=4) == "float32"
    assert _chosen(lt.DenseSIFT(), "fisher") == _chosen(lt.DenseSIFT(), proximity="mixture") == "float32"
    assert _chosen(lt.DenseSIFT(), backend="torch") == "float32"

    features, encoder = stages("compact", None, None)
    precision.set_precision("auto", features, encoder, CPU)
    chosen = {name: stream.encoder.precision for name, stream in encoder.streams.items()}
    assert chosen == {"upright": "int8", "turned": "int8", "color": "float32"}
    assert list(encoder.pooling_streams) == ["upright", "color"]

    monkeypatch.setattr(cpu, "has_quick_bytes", lambda: False)
    assert _chosen(lt.DenseSIFT()) == "float32"


@pytest.mark.usefixtures("_quick_processor")
@pytest.mark.filterwarnings("ignore:the threshold")
@pytest.mark.parametrize("task", [lt.ImageClassifier, lt.AnomalyDetector, lt.ImageIndex])
@pytest.mark.parametrize(
    ("of_the_task", "given", "expected"),
    [
        ("auto", "float32", ("float32", "float32")),
        ("auto", "auto", ("float32", "float32")),
        ("auto", "bfloat16", ("bfloat16", "bfloat16")),
        ("float32", "bfloat16", ("float32", "float32")),
        ("tf32", "auto", ("float32", "tf32")),
        ("int8", "float32", ("bfloat16", "int8")),
    ],
)
def test_auto_leaves_given_stages_and_any_other_holds_for_all(task, of_the_task, given, expected):
    features, encoder = small_features(precision=given), lt.LASC(16, 3, 4, precision=given)
    model = task(features, encoder, precision=of_the_task, device="cpu").fit(list(tiles(6)))
    assert (model.features_.precision, model.encoder_.precision) == expected
    assert features.precision == encoder.precision == given


@pytest.mark.parametrize(("has_them", "expected"), [(True, "bfloat16"), (False, "auto")])
def test_auto_takes_bfloat16_for_a_measured_network_where_there_are_instructions(
    has_them, expected, monkeypatch
):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: has_them)
    features = lt.Backbone("resnet18.a1_in1k", "layer1", (32,), pretrained=False, precision="auto")
    precision.set_precision("auto", features, None, CPU)
    assert features.precision == expected


def test_an_unknown_precision_is_refused_before_the_work():
    with pytest.raises(ValueError, match="precision must be one of"):
        small_classifier(precision="float16").fit(["absent.png"])


@built
def test_a_saved_model_holds_float32_and_its_export_computes_in_that(stripes, tmp_path):
    paths, labels = lt.class_folders(stripes / "train")
    model = small_classifier(precision="int8", device="cpu").fit(paths, labels)
    lt.save(model, tmp_path / "model")
    loaded = lt.load(tmp_path / "model", "cpu")
    assert {tensor.dtype for tensor in loaded.encoder_._tensors().values()} == {torch.float32}
    images = torch.stack([lt.load_image(path)[:, :56].expand(3, -1, -1) for path in paths[::4]])
    scores = model.decision_function(list(images))
    close(loaded.decision_function(list(images)), scores, 0)

    loaded.encoder_.precision = "float32"
    exact = loaded.decision_function(list(images))
    assert 1e-5 < abs(exact - scores).max() < 0.03
    close(model.to_module()(images), exact, 1e-5)
    close(task_outputs(model, model.to_module(), images)["scores"], exact, 1e-6)
    assert model.encoder_.precision == "int8"


def test_a_model_saved_before_there_was_a_choice_stays_in_float32():
    for name in ("image_classifier", "streams"):
        model = lt.load(ROOT / f"tests/release/format-2/{name}.safetensors", "cpu")
        parts = [*model.features_.modules(), *model.encoder_.modules()]
        assert {getattr(part, "precision", "float32") for part in (model, *parts)} == {"float32"}


def test_an_index_takes_more_images_after_its_precision_is_changed():
    index = lt.ImageIndex(small_features(precision="bfloat16"), lt.LASC(16, 3, 4), device="cpu")
    index.fit(list(tiles(5))).features_.precision = "float32"
    assert len(index.add(list(tiles(2, 1))).names_) == 7


@pytest.mark.parametrize("chip", [INTERPRETER, 75, 90])
def test_on_a_card_int8_is_bfloat16(chip):
    assert tiles_for(chip, "int8", "pairs", 128, 64) == tiles_for(chip, "bfloat16", "pairs", 128, 64)


@built
@pytest.mark.usefixtures("_quick_processor")
def test_the_commands_take_it(stripes, tmp_path):
    small = ("--size", 4, "--subspace-dim", 4, "--bin-sizes", 4, "--device", "cpu")
    for flags, expected in (((), "int8"), (("--precision", "float32"), "float32")):
        facts("fit", stripes / "train", "-o", tmp_path / expected, *small, *flags)
        assert lt.load(tmp_path / expected).encoder_.precision == expected
    facts(
        "index",
        "build",
        stripes / "train",
        "-o",
        tmp_path / "index",
        "--backbone",
        "sift",
        "--precision",
        "int8",
    )
    assert lt.load(tmp_path / "index").encoder_.precision == "int8"
    assert "must be one of" in refusal("fit", stripes / "train", "-o", tmp_path / "x", "--precision", "half")
