import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from PIL import Image
from torch import nn

import lasc_torch as lt
from lasc_torch.tasks.export import agreement
from lasc_torch.tasks.export.eight_bits import rounded_with_feedback
from lasc_torch.tasks.export.onnx_files import run_onnx, write_onnx
from tests.cli.helpers import facts, refusal
from tests.helpers import TinyTransformer, close, small_classifier
from tests.tasks.tiles import stained, tiles

SIZE = (48, 48)


def _as_batch(images):
    return torch.tensor(images).permute(0, 3, 1, 2).contiguous()


def _byte_weights(file):
    constants = (numpy_helper.to_array(each) for each in onnx.load(file).graph.initializer)
    return [each for each in constants if each.dtype == np.int8 and each.ndim > 1]


def test_feedback_changes_the_outputs_far_less_than_plain_rounding():
    inputs = (torch.randn(2000, 6) @ torch.randn(6, 80) + 0.1 * torch.randn(2000, 80)).relu()
    weights = torch.randn(80, 9)
    weights[:, 0] = 0
    units = weights.abs().amax(0).clamp(min=1e-9) / 64
    rounded = rounded_with_feedback(weights, inputs[:1000].T @ inputs[:1000])
    close(rounded / units, (rounded / units).round())
    close(rounded.abs().amax(0), weights.abs().amax(0), 1e-6)
    ours, plain = (
        (inputs[1000:] @ (each - weights)).norm() for each in (rounded, (weights / units).round() * units)
    )
    assert ours < 0.5 * plain


@pytest.fixture(scope="module")
def detector():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = (
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, 2, 1, groups=2),
        )
        features = lt.Backbone(nn.Sequential(*layers), sizes=(48,), precision="bfloat16")
    return lt.AnomalyDetector(features, device="cpu").fit(list(tiles(30)))


@pytest.mark.slow
def test_a_detector_s_file_has_weights_of_7_bits_and_gives_its_verdicts(detector, tmp_path):
    figures = write_onnx(detector, tmp_path / "file", SIZE, int8_images=list(tiles(10, 1)))
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
    assert 0 < figures["scores_error"] < 0.05
    # With more, two products can overflow the 16 bits in which AVX2 adds them.
    assert [np.abs(each).max() for each in _byte_weights(tmp_path / "file")] == [64, 64]

    images = np.concatenate([tiles(4, 2), stained(tiles(3, 3))[0]])
    scores = run_onnx(tmp_path / "file", _as_batch(images))["scores"]
    assert np.abs(scores / detector.score_samples(list(images)) - 1)[:4].max() < 0.05
    # The stains leave the samples' range, and are clipped.
    assert (scores[4:] < 2 * detector.offset_).all()


@pytest.mark.slow
def test_a_poor_file_is_refused_and_an_earlier_one_stays(tmp_path):
    """One channel is a thousand times the others, and leaves them nothing of their common grid."""
    first, second = nn.Conv2d(3, 16, 4, 4), nn.Conv2d(16, 16, 1)
    with torch.no_grad():
        first.weight[0] *= 1000
        second.weight[:, 0] /= 1000
    detector = lt.AnomalyDetector(lt.Backbone(nn.Sequential(first, second), sizes=(48,)), device="cpu")
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(ValueError, match=r"too poor.*maps differ"):
        write_onnx(detector.fit(list(tiles(30))), tmp_path / "file", SIZE, int8_images=list(tiles(8, 1)))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
def test_the_command_rounds_a_transformer_s_linear_layers_alone(tmp_path, monkeypatch):
    (tmp_path / "samples").mkdir()
    for number, image in enumerate(tiles(8)):
        Image.fromarray(image).save(tmp_path / f"samples/{number}.png")
    images = [*tiles(6), *tiles(6, period=20)]
    model = lt.ImageClassifier(
        lt.Backbone(TinyTransformer(), "late", (48,)), lt.LASC(10, 2, 3, k=1), device="cpu"
    )
    model.fit(images, [0] * 6 + [1] * 6)
    (tmp_path / "model").touch()
    monkeypatch.setattr(lt, "load", lambda *_: model)
    file = tmp_path / "file.onnx"
    printed = facts(
        "export", tmp_path / "model", "-o", file, "--image-size", "48,48", "--int8", tmp_path / "samples"
    )
    assert printed["same_answers"] == 1
    assert [each.shape for each in _byte_weights(file)] == [(6, 10)]
    assert {each.key for each in onnx.load(file).metadata_props} >= {"classes", "written_by"}
    assert b"/lasc_torch/" not in file.read_bytes()
    assert run_onnx(file, _as_batch(np.stack(images)))["scores"].argmax(1).tolist() == [0] * 6 + [1] * 6


def test_too_few_images_and_a_model_with_no_network_are_refused_at_once(detector, stripes, tmp_path):
    with pytest.raises(ValueError, match="8 sample images or more, and got 3"):
        write_onnx(detector, tmp_path / "file", SIZE, int8_images=list(tiles(3)))
    lt.save(small_classifier().fit(*lt.class_folders(stripes / "train")), tmp_path / "model")
    export = ("export", tmp_path / "model", "-o", tmp_path / "file", "--image-size", "56,64", "--int8")
    assert "has none" in refusal(*export, stripes / "train")
    (tmp_path / "empty").mkdir()
    assert "empty" in refusal(*export, tmp_path / "empty")
    assert not (tmp_path / "file").exists()


def test_other_answers_are_refused_however_near_the_scores_are(detector):
    scores = np.full(10, detector.offset_)
    figures = agreement.agreement(detector, {"scores": 1.01 * scores}, {"scores": 0.99 * scores})
    assert figures == {"scores_error": pytest.approx(0.02, abs=1e-3), "same_answers": 0}
    with pytest.raises(ValueError, match="0% of the model's answers"):
        agreement.require_agreement(figures)
    with pytest.raises(ValueError, match="codes differ"):
        agreement.require_agreement({"codes_error": np.nan})


@pytest.mark.slow
def test_a_plain_background_stays_ordinary_to_the_layout(data, tmp_path, monkeypatch):
    """The figure is wanted even though so few samples leave the maps at their limit."""
    monkeypatch.setattr("lasc_torch.tasks.export.onnx_files.require_agreement", lambda figures: None)
    good = [lt.load_image(path, 256) for path in sorted((data / "defects/bottle/train/good").iterdir())[:60]]
    detector = lt.AnomalyDetector(device="cpu").fit(good)
    assert write_onnx(detector, tmp_path / "file", (256, 256), int8_images=good[:16])["scores_error"] < 0.12
