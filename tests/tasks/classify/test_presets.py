"""The presets of `ImageClassifier`, and the streams that they are made of."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from sklearn.base import clone
from torch import nn

import lasc_torch as lt
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.pipeline import codes
from lasc_torch.pipeline.pictures import Pictures
from lasc_torch.tasks.classify.stages import stages
from lasc_torch.tasks.export import onnx_files
from tests.helpers import TinyTransformer, close, forbid, small_streams, smooth_images

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters have fewer points")


def waves(degrees, seed=0):
    """Grey stripes in noise, one image for each angle."""
    generator = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.arange(45.0), torch.arange(45.0), indexing="ij")
    angles = torch.tensor(degrees, dtype=torch.float32).deg2rad().view(-1, 1, 1, 1)
    phases = 6 * torch.rand(angles.shape, generator=generator)
    stripes = (0.6 * (x * angles.cos() + y * angles.sin()) + phases).sin()
    return list((0.5 + 0.08 * stripes + 0.12 * torch.randn(stripes.shape, generator=generator)).clamp(0, 1))


def tinted(labels, seed=0):
    """Noise whose only clue is its hue. Both hues are equally bright to SIFT."""
    noise = smooth_images(len(labels), seed=seed)
    tints = torch.tensor([[0.15, -0.0764, 0.0], [-0.15, 0.0764, 0.0]])[torch.as_tensor(labels)]
    return list(0.2 + 0.6 * noise + tints[:, :, None, None])


LABELS = np.arange(16) % 2


@pytest.fixture(scope="module")
def model():
    return small_streams(device="cpu").fit(tinted(LABELS), LABELS)


def test_a_code_is_the_streams_codes_each_at_the_root_of_its_share():
    features = {"sift": lt.DenseSIFT((4,)), "color": lt.DenseColor(4)}
    encoders = {"color": lt.VLAD(96, 2), "sift": lt.LASC(128, 4, 4)}
    images = tinted(LABELS)
    model = lt.ImageClassifier(features, encoders, device="cpu").fit(images)
    parts = [stream.encoder(features[name](images)) for name, stream in model.encoder_.streams.items()]
    assert model.shares_ == {"color": 0.5, "sift": 0.5}
    close(model.transform(images), torch.cat(parts, 1) * 0.5**0.5, 1e-3)
    close(model.encoder_(model.features_(images)), model.transform(images), 1e-3)
    assert not encoders["sift"].is_fitted


def test_the_svm_is_fitted_on_the_codes_that_the_model_then_gives(model):
    svm = lt.LinearSVM(model.classifier_.C_).fit(model.transform(tinted(LABELS)), LABELS)
    close(model.classifier_.coef_, svm.coef_, 1e-2)
    close(model.transform(tinted(LABELS)).norm(dim=1), torch.ones(16))


@pytest.mark.parametrize("n_images", [4, 16])
def test_compact_learns_colour_where_only_colour_tells(n_images):
    model = lt.ImageClassifier(preset="compact").fit(tinted(LABELS[:n_images]), LABELS[:n_images])
    assert model.score(tinted(LABELS, seed=1), LABELS) == 1


def test_compact_tells_mirror_images_apart_within_its_size():
    model = lt.ImageClassifier(preset="compact").fit(waves(45 + 90 * LABELS), LABELS)
    assert model.encoder_.streams["upright"].encoder.invariance == "none"
    assert model.score(waves(45 + 90 * LABELS, seed=1), LABELS) == 1
    _, prior = stages("compact", None, None)
    largest = [max(each.out_features for each in stream.variants()) for stream in prior.streams.values()]
    assert sum(largest) == 40_800


def arrows(labels, seed=0):
    """Pointing right for 0, left for 1, down for 2 and up for 3, each a little off centre."""
    rng = np.random.default_rng(seed)
    outline = np.array([(-20, -4), (4, -4), (4, -14), (22, 0), (4, 14), (4, 4), (-20, 4)])
    images = []
    for label in labels:
        corners = (outline * ((-1) ** label, 1))[:, :: 1 if label < 2 else -1] + rng.uniform(28, 36, 2)
        image = Image.new("L", (64, 64), 200)
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), fill=50)
        images.append((np.array(image) + rng.normal(0, 8, (64, 64))).astype(np.uint8))
    return images


@pytest.mark.parametrize("labels", [[0, 1], [0, 0, 1, 1], [0, 0, 1, 1, *[2] * 8]], ids=len)
def test_compact_tells_left_from_right_with_too_few_images_to_validate(labels):
    model = lt.ImageClassifier(preset="compact").fit(arrows(labels), labels)
    assert model.score(arrows(LABELS, seed=1), LABELS) > 0.9


def test_few_images_of_other_classes_keep_the_blindness_to_mirroring():
    model = lt.ImageClassifier(preset="compact").fit(arrows([0, 0, 2, 2]), [0, 0, 2, 2])
    assert model.predict(arrows([1] * 4, seed=1)).tolist() == [0] * 4


def test_compact_knows_turned_copies_of_what_it_has_seen():
    model = lt.ImageClassifier(preset="compact").fit(waves(45 * LABELS), LABELS)
    assert model.score(waves(90 + 45 * LABELS, seed=1), LABELS) == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_images_get_no_colour_stream_however_they_are_stored(channels):
    images = [image.expand(channels, -1, -1) for image in waves([0, 90])]
    features, encoder = stages("compact", None, None, Pictures(images, ImageSettings()).survey())
    assert (list(features), list(encoder.streams)) == (["sift"], ["upright", "turned"])


@pytest.mark.parametrize(("side", "stride"), [(28, 2), (64, 4), (256, 8)])
def test_smaller_images_get_a_finer_grid(side, stride):
    features, _ = stages(
        "compact", None, None, Pictures([torch.rand(3, side, side)], ImageSettings()).survey()
    )
    assert features["sift"].features.stride == features["color"].cell_size == stride


@pytest.mark.parametrize(
    ("n_images", "side", "given", "stride", "code_size"),
    [
        (999, 256, None, 8, 24_288),
        (1000, 256, None, 6, 44_928),
        (1000, 64, None, 4, 24_288),
        (1000, 256, lt.DenseSIFT((2, 4, 6, 8, 12), 8), 8, 24_288),
    ],
)
def test_many_photos_get_a_larger_code_unless_the_sift_is_given(n_images, side, given, stride, code_size):
    glances = Pictures([torch.rand(3, side, side)], ImageSettings()).survey() * n_images
    features, encoder = stages("compact", given, None, glances)
    assert (features["sift"].features.stride, encoder.out_features) == (stride, code_size)


def test_with_two_images_a_class_the_prior_stands():
    assert small_streams().fit(tinted(LABELS[:4]), LABELS[:4]).shares_ == pytest.approx(
        {"upright": 0.7, "turned": 0.2, "color": 0.1}
    )


def test_a_stream_of_no_use_is_left_out_and_never_computed(monkeypatch):
    model = small_streams().fit(tinted(LABELS))
    encoders = {name: stream.encoder for name, stream in model.encoder_.streams.items()}
    model.encoder_ = model.encoder_.with_choices([0, 0, 0], [0, 1, 0])
    forbid(lt.DenseColor, monkeypatch)
    close(model.transform(tinted(LABELS)), encoders["turned"](model.features_["sift"](tinted(LABELS))), 1e-3)


def test_sums_and_codes_on_disk_give_the_same_model(model, monkeypatch):
    monkeypatch.setattr(codes, "storage_for", lambda *_: "disk")
    monkeypatch.setattr(codes, "shard_rows", lambda _: 5)
    spilled = small_streams(device="cpu").fit(tinted(LABELS), LABELS)
    assert spilled.shares_ == model.shares_
    close(spilled.classifier_.coef_, model.classifier_.coef_, 1e-2)


def test_groups_weights_several_labels_and_a_reducer():
    labels = [{"red"} if label else {"green", "cool"} for label in LABELS]
    model = small_streams(reducer=lt.PCA(8))
    model.fit(tinted(LABELS), labels, np.arange(16) > 0, groups=np.arange(16) // 2)
    assert model.score(tinted(LABELS), labels) == 1


def test_saving_pickling_and_refitting(model, tmp_path):
    images = tinted(LABELS)
    lt.save(model, tmp_path / "model")
    loaded = lt.load(tmp_path / "model", "cpu")
    for again in (loaded, pickle.loads(pickle.dumps(model))):
        assert again.shares_ == pytest.approx(model.shares_)
        close(again.decision_function(images), model.decision_function(images), 1e-6)
    assert clone(loaded).fit(images, LABELS).score(images, LABELS) == 1


def test_attributions_follow_leaving_descriptors_out_of_every_stream(model):
    image = tinted([1], seed=3)[0]
    head = model.classifier_.to_module()
    bags = model.features_([image])

    def score(is_kept):
        faded = {n: lt.Bags(b.values, b.offsets, b.xy, 1 - 0.05 * ~is_kept(b.xy)) for n, b in bags.items()}
        return float(head(model.encoder_(faded)))

    maps = model.attributions(image)
    lost = score(lambda xy: xy[:, 0] >= 0) - score(lambda xy: xy[:, 0] > 0.5)
    assert maps.shape == (2, 45, 45)
    assert float(maps[1, :, :23].sum()) == pytest.approx(lost / 0.05, abs=0.02, rel=0.5)


@pytest.mark.slow
def test_streams_go_to_onnx(model, tmp_path):
    assert onnx_files.write_onnx(model, tmp_path / "model.onnx", (45, 45))["scores"] < 1e-3


def test_deep_has_the_class_token_the_average_and_lasc_from_one_pass_of_the_network(tmp_path):
    network = TinyTransformer()
    images = smooth_images(16, 32)
    model = lt.ImageClassifier(lt.Backbone(network, ("early", "late"), (32,)), preset="deep", device="cpu")
    model.fit(list(images))
    backbone = model.features_["network"]
    mean, std = (torch.tensor(t).view(3, 1, 1) for t in (backbone.mean, backbone.std))
    tokens = network((images - mean) / std)
    found = model.transform(list(images))
    close(found[:, :10], 0.45**0.5 * F.normalize(tokens[:, 0]))
    close(found[:, 10:20], 0.2**0.5 * F.normalize(tokens[:, 1:].mean(1)))
    assert model.encoder_.streams["patches"].encoder.in_features == 6

    seen = []
    network.patches.register_forward_hook(
        lambda _, inputs, __: seen.extend(inputs[0][inputs[0].flatten(1).any(1)])
    )
    model.fit(list(images), LABELS)
    assert len(seen) == 16

    lt.save(model, tmp_path / "model")
    loaded = lt.load(tmp_path / "model", "cpu", backbone=TinyTransformer())
    close(clone(loaded).fit(list(images), LABELS).transform(list(images)), model.transform(list(images)))


def test_deep_takes_a_network_without_a_class_token():
    backbone = lt.Backbone(nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.Tanh()), sizes=(32,))
    model = lt.ImageClassifier(backbone, preset="deep").fit(tinted(LABELS))
    assert model.shares_ == pytest.approx({"average": 0.65, "patches": 0.35})


def test_a_grid_search_reaches_the_preset_s_sift():
    model = lt.ImageClassifier(preset="compact").set_params(features__stride=6)
    assert (model.features.stride, model.features.bin_sizes) == (6, (2, 4, 6, 8, 12))
    with pytest.raises(ValueError, match="several encoders"):
        model.set_params(encoder__k=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "tiny"}, "preset must be"),
        ({"preset": "compact", "encoder": lt.VLAD(128)}, "its own encoders"),
        ({"preset": "compact", "features": {"sift": lt.DenseSIFT()}}, "its own encoders"),
        ({"preset": "compact", "features": lt.DenseColor()}, "takes DenseSIFT"),
        ({"preset": "compact", "features": lt.DenseSIFT(descriptor="kornia")}, "VLFeat's descriptor"),
        ({"preset": "deep", "features": lt.DenseSIFT()}, "takes a Backbone"),
        ({"features": {}}, "one or more"),
        ({"features": {"a.b": lt.DenseSIFT()}}, "other names"),
        ({"features": {"a": lt.DenseSIFT()}, "encoder": lt.VLAD(128)}, "dict of encoders"),
        ({"features": {"a": lt.DenseSIFT()}, "encoder": {"b": lt.VLAD(128)}}, "no features of its name"),
        ({"features": {"a": lt.DenseColor()}, "encoder": {"a": lt.VLAD(128)}}, "in_features=96"),
        ({"encoder": {"a": lt.VLAD(128)}}, "dict of features"),
    ],
)
def test_what_does_not_go_together_is_refused_before_any_image_is_read(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lt.ImageClassifier(**settings).fit(["absent.png", "gone.png"], [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["compact", "deep"])
def test_real_aerial_images_from_three_a_class(preset, data):
    paths, labels = lt.class_folders(data / "land_use/train")
    kept = [n for n, label in enumerate(labels) if label in ("beach", "forest", "harbor", "runway")]
    paths, labels = ([items[n] for n in kept[::7]] for items in (paths, labels))
    model = lt.ImageClassifier(preset=preset).fit(paths[::2], labels[::2])
    assert model.score(paths[1::2], labels[1::2]) > 0.8
