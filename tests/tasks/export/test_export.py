"""Modules from pixels to results, against the tasks that they come from."""

import json

import numpy as np
import onnx
import pytest
import torch
from sklearn.decomposition import PCA
from torch import nn

import lasc_torch as lt
from lasc_torch.tasks.export import onnx_files
from tests.helpers import PYRAMID, close, small_classifier
from tests.tasks.tiles import small_features, stained, tiles

DYNAMIC_BATCH = ({0: torch.export.Dim("batch")},)


@pytest.fixture(scope="module")
def train(stripes):
    return lt.class_folders(stripes / "train")


@pytest.fixture(scope="module")
def pixels(stripes):
    paths, _ = lt.class_folders(stripes / "test")
    return torch.stack([lt.load_image(path)[:, :56].expand(3, -1, -1) for path in paths[::2]])


def small_backbone():
    return lt.Backbone(nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.ReLU()), "1", sizes=(24, 32))


@pytest.mark.slow
def test_torch_export_takes_dense_sift_a_reducer_and_any_batch(train, pixels):
    model = small_classifier(reducer=lt.PCA(5), device="cpu").fit(*train)
    program = torch.export.export(model.to_module(), (pixels[:2].clone(),), dynamic_shapes=DYNAMIC_BATCH)
    assert "lasc_torch" not in {str(node.target).split(".")[0] for node in program.graph.nodes}
    for batch in (pixels, pixels[:1]):
        close(program.module()(batch), model.decision_function(list(batch)), 1e-3)


@pytest.mark.slow
def test_the_mixture_is_exported(train, pixels):
    encoder = lt.LASC(128, 9, 8, proximity="mixture", pyramid=((1, 1), (2, 1)))
    model = small_classifier(encoder=encoder, device="cpu").fit(*train)
    program = torch.export.export(model.to_module(), (pixels[:2].clone(),), dynamic_shapes=DYNAMIC_BATCH)
    close(program.module()(pixels), model.decision_function(list(pixels)), 1e-2)


def test_large_images_are_scaled_down_as_the_task_does(train, pixels):
    model = small_classifier(max_size=45, device="cpu").fit(*train)
    close(model.to_module()(pixels), model.decision_function(list(pixels)), 5e-3)


def test_two_classes_get_a_column_each(train, pixels):
    model = small_classifier(device="cpu").fit(*(part[:12] for part in train))
    scores = model.to_module()(pixels)
    close(scores[:, 1], model.decision_function(list(pixels)))
    assert model.classes_[scores.argmax(1)].tolist() == model.predict(list(pixels)).tolist()


def test_the_module_is_a_frozen_copy_that_takes_only_uint8(train, pixels):
    encoder = lt.LASC(128, 4, 4, trainable=True)
    index = lt.ImageIndex(lt.DenseSIFT((4,)), encoder, device="cpu").fit(train[0])
    module = index.to_module()
    close(module(pixels), index.transform(list(pixels)))
    assert not any(parameter.requires_grad for parameter in module.parameters())
    assert all(parameter.requires_grad for parameter in index.encoder_.parameters())
    with pytest.raises(ValueError, match="must be uint8"):
        module(pixels.float())


def test_a_reducer_with_no_module_is_refused(train):
    with pytest.raises(ValueError, match=r"such as lt\.PCA"):
        small_classifier(reducer=PCA(3)).fit(*train).to_module()


@pytest.mark.slow
def test_onnx_of_a_backbone_with_a_signed_root(train, pixels, tmp_path):
    encoder = lt.VLAD(8, 3, pyramid=PYRAMID, power=0.5)
    model = lt.ImageClassifier(small_backbone(), encoder, device="cpu").fit(train[0], np.arange(18) // 6)
    onnx_files.write_onnx(model, tmp_path / "model.onnx", (56, 64))
    close(
        onnx_files.run_onnx(tmp_path / "model.onnx", pixels)["scores"],
        model.decision_function(list(pixels)),
        1e-3,
    )
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(metadata["classes"]) == [0, 1, 2]


@pytest.mark.slow
def test_a_file_that_disagrees_is_not_kept(train, tmp_path, monkeypatch):
    index = lt.ImageIndex(small_backbone(), lt.FisherVector(8, 2), device="cpu").fit(train[0])
    transform = lt.ImageIndex.transform
    monkeypatch.setattr(lt.ImageIndex, "transform", lambda *arguments: 1.01 * transform(*arguments))
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(ValueError, match=r"codes.*0\.0099"):
        onnx_files.write_onnx(index, tmp_path / "model.onnx", (32, 32))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_detector_of_one_subspace_and_few_descriptors_takes_any_batch():
    features = lt.Backbone(torch.nn.Conv2d(3, 8, 4, stride=4), sizes=(32,))
    detector = lt.AnomalyDetector(features, lt.LASC(8, 1, 2, k=1)).fit(torch.rand(19, 3, 32, 32))
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    any_batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(detector.to_module().cpu(), (images[:2],), dynamic_shapes=any_batch)
    close(program.module()(images)[0], detector.score_samples(images), 1e-3)


@pytest.mark.slow
def test_a_detector_s_file_states_its_threshold_and_channel_order(tmp_path):
    features = small_features((32,))
    detector = lt.AnomalyDetector(features, full_resolution=True, region=np.tri(48).T, channel_order="bgr")
    frames = np.concatenate([tiles(2, 1), stained(tiles(2, 2))[0]])
    detector.fit(tiles(19)).partial_fit(tiles(1, 3, period=20))
    onnx_files.write_onnx(detector, tmp_path / "model.onnx", (48, 48))
    outputs = onnx_files.run_onnx(tmp_path / "model.onnx", torch.tensor(frames).permute(0, 3, 1, 2))
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert list(outputs) == ["scores", "maps", "anomaly_scores"]
    assert json.loads(metadata["threshold"]) == {"output": "anomaly_scores", "defective_above": 1}
    assert json.loads(metadata["channel_order"]) == "bgr"
    close(outputs["anomaly_scores"], [detector.inspect(frame).score for frame in frames], 1e-3)
    close(outputs["scores"], detector.score_samples(frames), 1e-3)
    assert (outputs["anomaly_scores"][2:] > 1).all()
