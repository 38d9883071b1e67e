import pytest
import torch
from torch import nn

import lasc_torch as lt
from tests.helpers import close

timm = pytest.importorskip("timm")


def _network():
    return nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_tokens_are_the_layer_s_pixels_at_each_scale():
    backbone, image = (
        lt.Backbone("resnet18.a1_in1k", "layer3", (64, 32), pretrained=False),
        torch.rand(1, 3, 64, 64),
    )
    mean, std = (torch.tensor(t).view(3, 1, 1) for t in (backbone.mean, backbone.std))
    expected = backbone.model.forward_intermediates(
        (image - mean) / std, indices=[3], intermediates_only=True
    )[0]
    bags = backbone(image)
    assert (backbone.out_features, bags.lengths) == (256, [16 + 4])
    close(bags[0][:16], expected[0].flatten(1).T)
    close(bags.xy[[1, 16]], [[0.375, 0.125], [0.25, 0.25]])


@pytest.mark.parametrize(
    ("name", "size", "layer", "shape"),
    [
        ("resnet18", 64, "layer4", (4, 512)),
        ("torchvision/squeezenet1_1", 64, "features", (9, 512)),
        ("vit_tiny_patch16_224", 64, "norm", (16, 192)),
        ("test_convnext", 64, "norm_pre", (4, 64)),
    ],
)
def test_the_default_layer(name, size, layer, shape):
    backbone = lt.Backbone(name, sizes=(size,), pretrained=False)
    assert (backbone.layer, backbone([torch.rand(1, 50, 70)])[0].shape) == (layer, shape)


def test_aspect_can_be_kept():
    bags = lt.Backbone(_network(), sizes=(64,), keep_aspect=True)(
        [torch.rand(3, 50, 100), torch.rand(1, 9, 9)]
    )
    assert bags.lengths == [8 * 16, 16 * 16]


@pytest.mark.parametrize("named", [True, False])
def test_through_a_classifier_and_a_file(named, stripes, tmp_path):
    features = lt.Backbone(
        "resnet18" if named else _network(), "layer1" if named else None, (32,), pretrained=False
    )
    paths, labels = lt.class_folders(stripes / "train")
    model = lt.ImageClassifier(features).fit(paths, labels)
    assert (model.encoder_.in_features, model.encoder_.pyramid) == (features.out_features, ((1, 1),))
    lt.save(model, file := tmp_path / "model.safetensors")
    if not named:
        with pytest.raises(ValueError, match="pass it as backbone="):
            lt.load(file)
    again = lt.load(file, backbone=None if named else _network())
    assert (again.decision_function(paths) == model.decision_function(paths)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hf-hub:someone/model",), "no model name"),
        (("resnet81",), "timm has no model"),
        (("torchvision/resnet81",), "torchvision has no"),
        (("resnet18", "layer9"), "its top-level layers are conv1"),
        (("resnet18", "fc"), "neither a feature map"),
    ],
)
def test_bad_names(arguments, message):
    with pytest.raises(ValueError, match=message):
        lt.Backbone(*arguments, sizes=(64,), pretrained=False)
