import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import lasc_torch as lt
from tests.helpers import close

timm = pytest.importorskip("timm")


def _network():
    return nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_tokens_are_the_layer_s_pixels_at_each_scale():
    backbone = lt.Backbone("resnet18.a1_in1k", "layer3", (64, 32), pretrained=False)
    image = torch.rand(1, 3, 64, 64)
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
    assert bags.grids == (((8, 16),), ((16, 16),))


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
        (("local-dir:someone/model",), "no model name"),
        (("resnet81",), "timm has no model 'resnet81'; the nearest names are resnet18, "),
        (("resnet18.a1_in1",), "no weights for 'resnet18.a1_in1'; the nearest names are resnet18.a1_in1k, "),
        (("torchvision/resnet81",), "torchvision has no .* the nearest names are resnet18, "),
        (("resnet18", "layer9"), "its top-level layers are conv1"),
        (("resnet18", "fc"), "neither a feature map"),
    ],
)
def test_bad_names(arguments, message):
    with pytest.raises(ValueError, match=message):
        lt.Backbone(*arguments, sizes=(64,), pretrained=False)


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """A transformer that its configuration makes unlike timm's own, as the only model of a mock Hub."""
    arguments = {"embed_dim": 12, "depth": 2, "num_heads": 2}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=7, img_size=48, **arguments).eval()
    stated = {"input_size": [3, 48, 48], "fixed_input_size": True, "mean": [0.1, 0.2, 0.3], "std": [1, 1, 1]}
    configuration = {"architecture": "vit_tiny_patch16_224", "num_classes": 7, "model_args": arguments}
    (tmp_path / "config.json").write_text(json.dumps(configuration | {"pretrained_cfg": stated}))
    save_file(network.state_dict(), tmp_path / "model.safetensors")

    def download(repo_id, filename, **_):
        if repo_id != "someone/model":
            raise FileNotFoundError(repo_id)
        return str(tmp_path / filename)

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    return network


def test_a_timm_model_on_the_hub_is_read_and_is_saved_for_use_without_the_hub(on_the_hub, tmp_path):
    image = torch.rand(3, 48, 48)
    backbone = lt.Backbone("hf-hub:someone/model", sizes=(48,))
    expected = on_the_hub.forward_features(image[None] - torch.tensor([0.1, 0.2, 0.3])[:, None, None])[0, 1:]
    close(backbone([image])[0], expected)
    (tmp_path / "config.json").unlink()
    for _ in range(2):
        lt.save(backbone, tmp_path / "saved.safetensors")
        backbone = lt.load(tmp_path / "saved.safetensors")
    close(backbone([image])[0], expected)
    with pytest.raises(OSError, match="cannot get the timm model 'hf-hub:someone/else'"):
        lt.Backbone("hf-hub:someone/else")


@pytest.mark.parametrize("argument", ["pretrained_cfg_overlay", "checkpoint_path"])
def test_a_saved_model_of_the_hub_cannot_name_a_file(on_the_hub, tmp_path, argument):
    backbone = lt.Backbone("hf-hub:someone/model", sizes=(48,))
    backbone.model.lasc_architecture["arguments"][argument] = "elsewhere"
    lt.save(backbone, tmp_path / "saved.safetensors")
    with pytest.raises(ValueError, match="with the arguments"):
        lt.load(tmp_path / "saved.safetensors")


def _transformer(patch_size=14, **options):
    return timm.models.VisionTransformer(
        56, patch_size, embed_dim=12, depth=2, num_heads=2, dynamic_img_size=True, **options
    )


def _plain(model, *arguments, **settings):
    """A backbone that leaves the pixels as they are."""
    return lt.Backbone(model, *arguments, mean=(0, 0, 0), std=(1, 1, 1), **settings)


@pytest.mark.parametrize(("patch_size", "registers"), [(14, 0), (14, 4), (7, 0), (8, 4), (28, 0)])
def test_every_patch_is_a_token_and_nothing_else_is(patch_size, registers):
    network = _transformer(patch_size, reg_tokens=registers)
    image = torch.rand(1, 3, 56, 56)
    tokens = _plain(network, sizes=(56,))(image)[0]
    assert len(tokens) == (56 // patch_size) ** 2
    close(tokens, network.forward_features(image)[0, 1 + registers :].detach())


def test_the_grid_is_found_for_a_model_that_states_no_patch_size():
    class Tokens(nn.Conv2d):
        def forward(self, images):
            return F.pad(super().forward(images).flatten(2), (1, 0)).mT

    assert lt.Backbone(Tokens(3, 5, 14, 14), sizes=(56,))(torch.rand(1, 3, 9, 9)).lengths == [16]


@pytest.mark.parametrize(("patch_size", "size", "n_tokens"), [(14, 224, 16 * 10), (16, 112, 7 * 4)])
def test_aspect_is_kept_in_whole_patches(patch_size, size, n_tokens):
    backbone = lt.Backbone(_transformer(patch_size), sizes=(size,), keep_aspect=True)
    assert backbone([torch.rand(3, 60, 100)]).lengths == [n_tokens]


def test_default_sizes_fit_the_patches():
    assert lt.Backbone(_transformer(14)).sizes == (196, 252, 378)
    assert lt.Backbone(nn.Conv2d(3, 2, 14, 14)).sizes == (192, 256, 384)


def test_given_sizes_become_whole_patches():
    assert lt.Backbone(_transformer(), sizes=(56, 100)).sizes == (56, 98)


def test_a_network_of_one_size_gets_that_by_default_and_refuses_another():
    network = timm.models.VisionTransformer(48, 16, embed_dim=12, depth=1, num_heads=2)
    assert lt.Backbone(network)(torch.rand(1, 3, 20, 20)).lengths == [9]
    assert lt.Backbone(_network(), sizes=(32,)).with_settings(model=network).sizes == (48,)
    with pytest.raises(ValueError, match=r"64.*48"):
        lt.Backbone(network, sizes=(48, 64))


@pytest.mark.parametrize("name", ["test_efficientnet", "test_resnet", "test_convnext"])
def test_features_only_gives_the_last_stage(name):
    network = timm.create_model(name, features_only=True).eval()
    image = torch.rand(1, 3, 64, 64)
    close(_plain(network, sizes=(64,))(image)[0], network(image)[-1][0].flatten(1).T.detach())


def _hiera():
    return timm.models.hiera.Hiera((64, 64), embed_dim=8, stages=(1, 2, 1, 1)).eval()


@pytest.mark.parametrize(("layer", "stage"), [("blocks.0", 0), ("blocks.2", 1), ("blocks.3", 2), (None, 3)])
def test_hiera_s_tokens_are_in_their_places(layer, stage):
    network = _hiera()
    image = torch.rand(1, 3, 64, 64)
    expected = network.forward_intermediates(image, intermediates_only=True)[stage]
    close(_plain(network, layer, (64,)).feature_maps(image)[0], expected.detach())


def test_hugging_face_s_hiera_too():
    transformers = pytest.importorskip("transformers")
    config = transformers.HieraConfig(embed_dim=8, image_size=[64, 64], depths=[1, 1, 1, 1])
    network = transformers.HieraModel(config).eval()
    image = torch.rand(1, 3, 64, 64)
    expected = network(image, output_hidden_states=True).reshaped_hidden_states[2].permute(0, 3, 1, 2)
    close(_plain(network, "encoder.stages.1", (64,)).feature_maps(image)[0], expected.detach())


def test_a_register_is_no_class_token():
    network = _transformer(class_token=False, reg_tokens=1, global_pool="avg")
    with pytest.raises(ValueError, match="class token"):
        lt.Backbone(network, sizes=(56,), class_token=True)
    model = lt.ImageClassifier(lt.Backbone(network, sizes=(56,)), preset="deep").fit(torch.rand(9, 3, 56, 56))
    assert "class_token" not in model.shares_


def test_windows_are_not_taken_for_images():
    network = timm.models.SwinTransformer(56, embed_dim=8, depths=(1,), num_heads=(1,))
    with pytest.raises(ValueError, match="each image"):
        lt.Backbone(network, "layers.0.blocks.0.attn")


def test_two_models_load_into_one_blank_network(tmp_path):
    saved = [lt.Backbone(_network(), sizes=(32,)) for _ in range(2)]
    for number, backbone in enumerate(saved):
        lt.save(backbone, tmp_path / str(number))
    blank = _network()
    loaded = [lt.load(tmp_path / str(number), backbone=blank) for number in range(2)]
    image = torch.rand(1, 3, 32, 32)
    assert all(torch.equal(a(image).values, b(image).values) for a, b in zip(saved, loaded, strict=True))


def test_layers_are_averaged_joined_and_scaled():
    network = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.ReLU(inplace=True), nn.Conv2d(4, 5, 2, 2))
    image = torch.rand(1, 3, 32, 32)
    fine = network[0](image)[0].detach()
    coarse = network(image)[0].detach()
    tokens = _plain(network, ("2", "0"), (32,), window=3, unit_length=True)(image)[0].view(8, 8, 9)
    corner = torch.cat([coarse[:, :2, :2].mean((1, 2)), fine[:, :2, :2].mean((1, 2))])
    close(tokens[0, 0], corner / corner.norm())
    close(F.normalize(tokens[3, 5, 5:], dim=0), F.normalize(fine[:, 2:5, 4:7].mean((1, 2)), dim=0))


@pytest.mark.parametrize(("third", "facet"), list(enumerate(["query", "key", "value"])))
def test_facets(third, facet):
    network = _transformer()
    image = torch.rand(1, 3, 56, 56)
    block = network.blocks[1]
    block_input = network.blocks[0](network._pos_embed(network.patch_embed(image)))
    expected = block.attn.qkv(block.norm1(block_input))[0, 1:, 12 * third : 12 * third + 12].detach()
    for layer in (None, "blocks.1"):
        close(_plain(network, layer, (56,), facet=facet)(image)[0], expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"facet": "key"}, "holds none"),
        ({"facet": "keys"}, "facet must be one of"),
        ({"std": (1, 0, 1)}, "no std 0"),
        ({"window": 2}, "must be odd"),
        ({"layer": ()}, "number of layers"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        lt.Backbone(_network(), **settings)


def test_half_precision_is_close_and_gives_float32(device):
    network = _network().to(device)
    image = torch.rand(2, 3, 32, 32, device=device)
    values = lt.Backbone(network, sizes=(32,), half_precision=True)(image).values
    assert values.dtype == torch.float32
    close(values, lt.Backbone(network, sizes=(32,))(image).values, 1e-2)


def test_other_settings_keep_the_network():
    backbone = lt.Backbone("resnet18", "layer1", (32,), pretrained=False)
    changed = backbone.with_settings(layer="layer2")
    assert (changed.name, changed.out_features, backbone.out_features) == ("resnet18", 128, 64)
    assert torch.equal(changed.model.conv1.weight, backbone.model.conv1.weight)
    assert backbone.with_settings(model=_network()).layer == "1"


def test_threads_can_share_a_backbone():
    backbone = lt.Backbone(_network(), ("0", "1"), (64,))
    images = torch.rand(40, 1, 3, 64, 64)
    with ThreadPoolExecutor(4) as pool:
        for image, bags in zip(images, list(pool.map(backbone, images)), strict=True):
            close(bags.values, backbone(image).values)


def test_a_copy_that_was_made_while_the_network_ran_gives_the_same():
    backbone = lt.Backbone(_network(), sizes=(32,))
    copies = []
    with backbone.model.register_forward_pre_hook(lambda *_: copies.append(copy.deepcopy(backbone))):
        expected = backbone(image := torch.rand(1, 3, 32, 32)).values
    close(copies[0](image).values, expected)


def test_export_follows_the_layers():
    class Describe(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = lt.Backbone(_transformer(), ("blocks.0", "blocks.1"), (28,), window=3)

        def forward(self, images):
            return self.backbone.describe(self.backbone.prepare(images))[0]

    module = Describe()
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(module, (torch.rand(2, 3, 30, 40),), dynamic_shapes=any_batch)
    images = torch.rand(3, 3, 30, 40)
    close(exported.module()(images), module(images))


def _edit_settings(file, edit, **entries):
    with safe_open(file, "pt") as opened:
        header = opened.metadata()
    model = json.loads(header["model"])
    edit(model["settings"])
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    save_file(tensors, file, header | entries | {"model": json.dumps(model)})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize(("name", "side_heads"), [("inception_v3", True), ("googlenet", False)])
def test_networks_that_torchvision_alters_for_their_weights(name, side_heads, monkeypatch, tmp_path):
    from torchvision import models

    def published_weights(*_, **__):
        network = models.get_model(name, init_weights=False).train()
        network(torch.rand(2, 3, 299, 299) if side_heads else torch.rand(2, 3, 96, 96))
        return network.state_dict()

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", published_weights)
    backbone = lt.Backbone(f"torchvision/{name}", "maxpool1", (96,))
    assert (backbone.model.transform_input, backbone.model.aux_logits) == (True, side_heads)
    image = torch.rand(1, 3, 96, 96)
    file = tmp_path / "model.safetensors"
    lt.save(backbone, file)
    assert torch.equal(lt.load(file)(image).values, backbone(image).values)
    _edit_settings(file, lambda settings: settings.pop("architecture"), format_version="1")
    assert torch.equal(lt.load(file)(image).values, backbone(image).values)


_TOWER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
_PATCHES = _TOWER | {"image_size": 28, "patch_size": 14}
_STAGES = {"hidden_sizes": [8, 8, 8, 16], "depths": [1, 1, 1, 1]}


def _hugging_face_folder(folder, kind, **settings):
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    model.save_pretrained(folder)
    statistics = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "n_tokens"),
    [
        *[
            (kind, _PATCHES, 16)
            for kind in ("beit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit")
        ],
        *[(kind, {"vision_config": _PATCHES, "text_config": _TOWER}, 16) for kind in ("clip", "siglip")],
        *[(kind, _STAGES, 4) for kind in ("convnext", "convnextv2", "resnet")],
        ("regnet", _STAGES | {"groups_width": 4}, 4),
    ],
)
def test_hugging_face_models_load_again_from_the_file_alone(kind, settings, n_tokens, tmp_path, capfd):
    _hugging_face_folder(tmp_path / "hub", kind, **settings)
    capfd.readouterr()
    backbone = lt.Backbone(str(tmp_path / "hub"), sizes=(56 if n_tokens == 16 else 64,))
    assert capfd.readouterr() == ("", "")
    assert backbone.std == (0.25, 0.25, 0.25)
    image = torch.rand(1, 3, 50, 50)
    assert backbone(image)[0].shape == (n_tokens, 16)
    lt.save(backbone, tmp_path / "model.safetensors")
    (tmp_path / "hub").rename(tmp_path / "gone")
    close(lt.load(tmp_path / "model.safetensors")(image).values, backbone(image).values)


def test_hugging_face_tokens_and_facets(tmp_path):
    model = _hugging_face_folder(tmp_path, "dinov2", **_PATCHES)
    image = torch.rand(1, 3, 56, 56)
    with torch.no_grad():
        output = model((image - 0.5) / 0.25, output_hidden_states=True)
        block = model.encoder.layer[1]
        [key] = [each for name, each in block.attention.named_modules() if name.endswith(("k_proj", "key"))]
        keys = key(block.norm1(output.hidden_states[1]))
    close(lt.Backbone(str(tmp_path), sizes=(56,))(image)[0], output.last_hidden_state[0, 1:])
    close(lt.Backbone(str(tmp_path), "encoder.layer.1", (56,), facet="key")(image)[0], keys[0, 1:])


def test_a_saved_file_has_the_checkpoint_s_keys_and_not_its_folder(tmp_path):
    _hugging_face_folder(tmp_path / "hub", "dinov2", **_PATCHES)
    lt.save(lt.Backbone(str(tmp_path / "hub"), sizes=(28,)), file := tmp_path / "model.safetensors")
    assert str(tmp_path).encode() not in file.read_bytes()
    assert b"attention.attention.query" in file.read_bytes()


def test_a_saved_file_cannot_choose_code_or_other_files(tmp_path):
    _hugging_face_folder(tmp_path / "hub", "dinov2", **_PATCHES)
    file = tmp_path / "model.safetensors"
    lt.save(lt.Backbone(str(tmp_path / "hub"), sizes=(28,)), file)

    def add(**entries):
        _edit_settings(file, lambda settings: settings["architecture"]["pairs"].extend(entries.items()))

    add(auto_map="own.Model", attn_implementation="eager", _name_or_path=str(tmp_path))
    config = lt.load(file).model.config
    assert not hasattr(config, "auto_map")
    assert config._attn_implementation == "sdpa"
    assert str(tmp_path) not in config.name_or_path
    add(model_type="timm_wrapper")
    with pytest.raises(ValueError, match="'timm_wrapper' are not taken"):
        lt.load(file)
    _edit_settings(file, lambda settings: settings.pop("architecture"))
    with pytest.raises(ValueError, match="no model name"):
        lt.load(file)


def test_a_model_that_shuffles_its_tokens_is_refused(tmp_path):
    _hugging_face_folder(tmp_path, "vit_mae", **_PATCHES)
    with pytest.raises(ValueError, match="'vit_mae' are not taken"):
        lt.Backbone(str(tmp_path))


@pytest.mark.slow
def test_dinov2_by_name(data):
    pytest.importorskip("transformers")
    backbone = lt.Backbone("facebook/dinov2-small")
    assert (backbone.sizes, backbone.layer, backbone.out_features) == ((196, 252, 378), "layernorm", 384)


def test_the_class_token_of_the_last_layer_follows_every_descriptor():
    backbone = lt.Backbone(
        "vit_tiny_patch16_224", ("blocks.3", "norm"), (32,), pretrained=False, class_token=True
    )
    image = torch.rand(1, 3, 32, 32)
    mean, std = (torch.tensor(t).view(3, 1, 1) for t in (backbone.mean, backbone.std))
    tokens = backbone.model.forward_features((image - mean) / std)[0]
    assert backbone.out_features == 3 * 192
    close(backbone(image).values[:, 192:], torch.cat([tokens[1:], tokens[0].expand(4, -1)], 1))


def test_a_network_without_a_class_token_cannot_give_one():
    with pytest.raises(ValueError, match="gives no class token"):
        lt.Backbone(_network(), sizes=(32,), class_token=True)


class _Cramped(torch.nn.Conv2d):
    """It runs out of memory on more than `room` images."""

    def __init__(self, room):
        super().__init__(3, 4, 4, stride=4)
        self.room, self.sizes = room, []

    def forward(self, images):
        self.sizes.append(len(images))
        if len(images) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(images)


@pytest.mark.parametrize("kind", [list, torch.clone])
def test_a_network_takes_a_batch_at_a_time_and_half_when_the_memory_runs_out(kind):
    images = torch.rand(150, 3, 8, 8)
    backbone = lt.Backbone(network := _Cramped(1000), sizes=(8,), mean=(0, 0, 0), std=(1, 1, 1))
    expected = network(images).flatten(2).mT.flatten(0, 1)
    for network.room, sizes in ((1000, [64, 64, 22]), (40, [64, 32, 32, 32, 32, 22])):
        network.sizes.clear()
        close(backbone(kind(images)).values, expected)
        assert network.sizes == sizes
    network.room = 0
    with pytest.raises(torch.OutOfMemoryError):
        backbone(kind(images))


def test_a_subclass_s_own_preparation_is_used():
    class Flipped(lt.Backbone):
        def prepare(self, images):
            return super().prepare(images.flip(3))

    network, images = torch.nn.Conv2d(3, 4, 4, stride=4), [torch.rand(3, 9, 13), torch.rand(1, 20, 7)]
    expected = lt.Backbone(network, sizes=(8,))([image.flip(2) for image in images])
    close(Flipped(network, sizes=(8,))(images).values, expected.values)
