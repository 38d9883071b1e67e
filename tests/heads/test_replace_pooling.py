"""`replace_pooling` keeps a network's logits, adds its code, and outlasts what people then do."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, TensorDataset

import lasc_torch as lt
from tests.helpers import TORCHRUN, close, python

IMAGES = torch.randn(6, 3, 64, 64, generator=torch.Generator().manual_seed(1))
LABELS = torch.arange(6) % 3


def _timm(name, **options):
    return partial(timm.create_model, name, num_classes=3, **options)


def _transformers(kind, **options):
    config = partial(transformers.AutoConfig.for_model, kind, num_labels=3, image_size=64, **options)
    return lambda: transformers.AutoModelForImageClassification.from_config(config())


def _plain():
    stages = nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 2, 2), nn.ReLU(inplace=True)
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(8 * 8 * 8, 3))


_SWIN = {"embed_dim": 8, "depths": [1, 2, 1], "num_heads": [1, 1, 1], "window_size": 4}
_NARROW = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_SHALLOW = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
# Each with the layer that is to be read, and that layer's channels.
NETWORKS = {
    "timm resnet": (_timm("resnet18", channels=(8, 16, 24, 32)), "layer3.1", 24),
    "timm vit": (_timm("vit_tiny_patch16_224", img_size=64, embed_dim=12, depth=4), "blocks.1", 12),
    "timm convnext": (_timm("convnext_atto", dims=(8, 16, 24, 32)), "stages.3.downsample.0", 24),
    "timm swin": (_timm("swin_tiny_patch4_window7_224", img_size=64, **_SWIN), "layers.1", 16),
    "torchvision shufflenet": (partial(torchvision.models.shufflenet_v2_x0_5, num_classes=3), "stage3.7", 96),
    "torchvision squeezenet": (partial(torchvision.models.squeezenet1_1, num_classes=3), "features.7", 256),
    "torchvision vit": (
        partial(torchvision.models.VisionTransformer, 64, 16, 4, 2, 16, 16, num_classes=3),
        "encoder.layers.encoder_layer_1",
        16,
    ),
    "transformers resnet": (_transformers("resnet", **_NARROW), "resnet.encoder.stages.2", 24),
    "transformers vit": (_transformers("vit", **_SHALLOW), ".1", 16),
    "transformers dinov2": (_transformers("dinov2", patch_size=16, **_SHALLOW), ".1", 16),
}
ONE_OF_A_KIND = ["timm resnet", "timm vit", "torchvision vit", "transformers resnet"]


def of(library):
    return [name for name in NETWORKS if name.startswith(library)]


def network(name):
    """Its weights are random, with none left at zero, and its batch norms have seen images."""
    made = NETWORKS[name][0]()
    with torch.no_grad():
        for parameter in made.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        for _ in range(8):
            made.train()(IMAGES)
    return made.eval()


def logits(model, images=IMAGES):
    output = model(images)
    return getattr(output, "logits", output)


def classifier(model):
    return model.get_submodule(model.lasc.site.classifier)


def trained(name):
    """A model whose logits depend on the code."""
    model = lt.replace_pooling(network(name), IMAGES)
    with torch.no_grad():
        classifier(model).weight.normal_(std=0.1)
    return model


@pytest.mark.parametrize("name", NETWORKS)
def test_it_starts_where_the_network_was_and_leaves_that_alone(name, device):
    original = network(name).to(device)
    before = copy.deepcopy(original.state_dict())
    model = lt.replace_pooling(original.train(), IMAGES)
    assert isinstance(model, type(original))
    assert all(module.training for module in model.modules())
    assert [each for each, _ in model.named_parameters()] == [each for each, _ in original.named_parameters()]
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert model.lasc.site.layer.endswith(NETWORKS[name][1])
    assert model.lasc.encoder.in_features == NETWORKS[name][2]
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    for images in (IMAGES.to(device), IMAGES[:1].to(device) * 2):
        assert type(model.eval()(images)) is type(original.eval()(images))
        close(logits(model, images), logits(original, images), 1e-5)


def test_the_features_are_the_average_beside_the_code_of_the_layer_by_a_float64_formula():
    original = network("timm resnet")
    model = lt.replace_pooling(original, IMAGES)
    model.reset_classifier(0)
    _, (inner, last) = original.forward_intermediates(IMAGES, indices=[3, 4])
    encoder = model.lasc.encoder
    centers, bases = (each.double() for each in encoder.frames())
    offsets = F.normalize(inner.double().flatten(2).mT, dim=2)[:, :, None] - centers
    scores = -offsets.square().sum(3) / (2 * encoder.sigma**2)
    weights = scores.where(scores >= scores.topk(2).values[..., 1:], -torch.inf).softmax(2)
    blocks = torch.einsum("bnm,bnmd,mdp->bmp", weights, offsets, bases)
    blocks = blocks / encoder.dictionary.variances.mean(1, keepdim=True).sqrt()
    code = F.normalize((blocks / blocks.norm(dim=2, keepdim=True).clamp(min=0.1) ** 0.75).flatten(1))
    average = last.mean((2, 3))
    close(model(IMAGES), torch.cat([average, 0.8 * average.square().sum(1).mean().sqrt() * code], 1), 1e-3)


def test_the_code_learns_what_the_networks_own_pooling_has_lost():
    """Two classes of stripes, which the last stage cannot pass on."""
    stripes = (torch.arange(64) % 4 < 2).float().expand(3, 64, 64)
    labels = torch.arange(40) % 2
    images = torch.stack([stripes, stripes.mT])[labels] + 0.3 * torch.randn(40, 3, 64, 64)
    original = _plain().requires_grad_(False)
    original[2].weight.zero_()
    original[5].requires_grad_()
    model = lt.replace_pooling(original, images[:20])
    assert [name for name, each in model.named_parameters() if each.requires_grad] == ["5.weight", "5.bias"]
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(model(images[:20]), labels[:20]).backward()
        optimiser.step()
    assert torch.equal(model(images[20:]).argmax(1), labels[20:])


@pytest.mark.parametrize(
    "images",
    [
        DataLoader(IMAGES, 4),
        DataLoader(TensorDataset(IMAGES, LABELS), 4),
        TensorDataset(IMAGES, LABELS),
        list(IMAGES),
        (IMAGES, LABELS),
        {"labels": LABELS, "image": IMAGES.double()},
        transformers.BatchFeature({"pixel_mask": IMAGES[:, 0], "pixel_values": IMAGES}),
        [{"pixel_values": half} for half in IMAGES.split(3)],
    ],
)
def test_images_in_any_form(images):
    original = network("timm vit")
    with torch.inference_mode():
        model = lt.replace_pooling(original, images)
    expected = lt.replace_pooling(original, IMAGES).lasc
    close(model.lasc.encoder.dictionary.centers, expected.encoder.dictionary.centers)
    close(model.lasc.scale, expected.scale)
    model(IMAGES).sum().backward()


def test_an_endless_loader_is_read_only_so_far():
    drawn = []

    def endless():
        while True:
            drawn.append(300)
            yield torch.randn(300, 3, 64, 64)

    lt.replace_pooling(_plain(), endless())
    assert 2000 <= sum(drawn) < 2300


def test_a_network_that_was_never_trained_is_fitted_on_what_training_will_see():
    model = lt.replace_pooling(torchvision.models.mobilenet_v2(width_mult=0.25, dropout=0), IMAGES)
    assert not model.features[0][1].running_mean.any()
    assert lt.replace_pooling(
        NETWORKS["timm resnet"][0](), list(IMAGES[:, :, :32, :32])
    ).lasc.encoder.is_fitted
    seen = []
    model.classifier[1].register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    model(IMAGES)
    assert float(seen[0][:, 1280:].norm() / seen[0][:, :1280].norm()) == pytest.approx(0.8, rel=0.01)


@pytest.mark.parametrize("name", NETWORKS)
def test_twins_and_copies(name):
    model = trained(name)
    twin = lt.replace_pooling(NETWORKS[name][0]()).eval()
    with pytest.raises(RuntimeError, match="not fitted"):
        twin(IMAGES)
    twin.load_state_dict(model.state_dict())
    copies = [twin, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), AveragedModel(model)]
    expected = logits(model)
    model.lasc.scale.zero_()
    assert not torch.allclose(logits(model), expected, atol=1e-3)
    for each in copies:
        close(logits(each), expected, 1e-6)


def test_the_state_of_another_layer_is_refused():
    state = lt.replace_pooling(network("timm vit"), IMAGES, layer="blocks.3").state_dict()
    with pytest.raises(RuntimeError, match=r"saved with layer='3', and this model, which reads 'blocks\.1'"):
        lt.replace_pooling(network("timm vit")).load_state_dict(state)


@pytest.mark.parametrize("name", of("timm"))
def test_timms_methods(name):
    model, other = trained(name), IMAGES.flip(0)
    features, other_features = model.forward_features(IMAGES), model.forward_features(other)
    close(model.forward_head(features), model(IMAGES), 1e-6)
    close(model.forward_head(other_features), model(other), 1e-6)
    pooled = model.forward_head(features, pre_logits=True)
    assert pooled.shape == (6, model.head_hidden_size)
    close(model.get_classifier()(pooled), model(IMAGES), 1e-6)
    with pytest.raises(ValueError, match="needs the very tensor that forward_features returned"):
        model.forward_head(features.flip(0))

    model.reset_classifier(0)
    close(model(IMAGES), pooled, 1e-6)
    model.reset_classifier(5)
    close(model(IMAGES), F.linear(pooled, *model.get_classifier().parameters()), 1e-6)
    twin = lt.replace_pooling(NETWORKS[name][0](num_classes=5))
    twin.load_state_dict(model.state_dict())


@pytest.mark.parametrize("name", ["timm resnet", "timm vit", "transformers vit"])
def test_gradient_checkpointing_changes_no_gradient(name):
    model = trained(name).train()
    expected = torch.autograd.grad(logits(model).square().sum(), next(model.parameters()))
    model.set_grad_checkpointing() if "timm" in name else model.gradient_checkpointing_enable()
    close(torch.autograd.grad(logits(model).square().sum(), next(model.parameters()))[0], expected[0])


def test_a_classifier_that_is_put_in_afterwards():
    model = trained("torchvision shufflenet")
    expected = model(IMAGES)
    model.fc, earlier = nn.Linear(model.fc.in_features, 3), model.fc
    model.fc.load_state_dict(earlier.state_dict())
    close(model(IMAGES), expected, 1e-6)
    model.fc = nn.Sequential(nn.Identity(), model.fc)
    close(model(IMAGES), expected, 1e-6)
    model.fc = nn.Linear(1024, 3)
    with pytest.raises(RuntimeError, match="takes 1024 features, and with the code there are 2048"):
        model(IMAGES)


@pytest.mark.parametrize("name", of("transformers"))
def test_save_pretrained_and_from_pretrained(name, tmp_path):
    model = trained(name)
    model.save_pretrained(tmp_path)
    auto = transformers.AutoModelForImageClassification
    twin = lt.replace_pooling(auto.from_config(transformers.AutoConfig.from_pretrained(tmp_path)))
    close(logits(twin.from_pretrained(tmp_path)), logits(model), 1e-6)
    halved = type(model).from_pretrained(tmp_path, dtype=torch.bfloat16)
    close(logits(halved, IMAGES.bfloat16()), logits(model), 0.3)
    # Without the head it must not load, and give other logits.
    with pytest.raises(RuntimeError, match="mismatched"):
        auto.from_pretrained(tmp_path)


@pytest.mark.slow
def test_trainer_trains_evaluates_and_resumes(tmp_path):
    samples = [
        {"pixel_values": x, "labels": y, "unused": "text"} for x, y in zip(IMAGES, LABELS, strict=True)
    ]
    original = network("transformers resnet")

    def trainer(folder):
        options = {"max_steps": 8, "save_steps": 4, "learning_rate": 1e-2, "per_device_train_batch_size": 6}
        arguments = transformers.TrainingArguments(tmp_path / folder, report_to=[], use_cpu=True, **options)
        return transformers.Trainer(lt.replace_pooling(original, samples), arguments, None, samples, samples)

    first, resumed = trainer("first"), trainer("resumed")
    before = first.evaluate()["eval_loss"]
    first.train()
    assert first.evaluate()["eval_loss"] < 0.8 * before
    assert classifier(first.model).weight[:, 32:].any()
    resumed.train(str(tmp_path / "first/checkpoint-4"))
    close(logits(resumed.model.eval()), logits(first.model.eval()), 1e-3)


@pytest.mark.parametrize("name", ONE_OF_A_KIND)
def test_autocast_and_bfloat16(name, device):
    model, images = trained(name).to(device), IMAGES.to(device)
    expected = logits(model, images)
    with torch.autocast(device.type, torch.bfloat16):
        mixed = logits(model, images)
    mixed.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    for halved in (mixed, logits(model.bfloat16(), images.bfloat16())):
        assert halved.dtype == torch.bfloat16
        assert (halved - expected).norm() < 0.15 * expected.norm()
    assert logits(lt.replace_pooling(network(name).bfloat16(), IMAGES), IMAGES.bfloat16()).isfinite().all()


def test_threads_may_share_a_model():
    model = trained("timm vit")
    batches = list(IMAGES.split(1)) * 20
    with ThreadPoolExecutor(4) as threads:
        close(torch.cat(list(threads.map(model, batches))), model(IMAGES).repeat(20, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE_OF_A_KIND)
def test_compiles_whole(name, device):
    torch.compiler.reset()
    model, images = trained(name).to(device), IMAGES.to(device)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for batch in (images, images.flip(3)):
        results = [logits(each, batch) for each in (compiled, model)]
        close(*results)
        close(*(torch.autograd.grad(each.sum(), next(model.parameters()))[0] for each in results), 1e-3)


@pytest.mark.slow
def test_timms_two_halves_compile():
    torch.compiler.reset()
    model = trained("timm vit")
    halves = torch.compile(lambda x: model.forward_head(model.forward_features(x)), backend="aot_eager")
    close(halves(IMAGES), model(IMAGES))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["timm resnet", "timm vit", "transformers resnet"])
def test_export_and_onnx_with_a_dynamic_batch(name, tmp_path):
    model = trained(name)
    program = torch.export.export(model, (IMAGES[:4],), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, tmp_path / "model.pt2")
    close(logits(torch.export.load(tmp_path / "model.pt2").module()), logits(model))
    torch.onnx.export(model, (IMAGES[:4],), tmp_path / "model.onnx", dynamic_shapes=({0: "batch"},))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    close(session.run(None, {session.get_inputs()[0].name: IMAGES.numpy()})[0], logits(model), 1e-3)


DDP = """
import os, torch, timm, lasc_torch as lt
from tests.helpers import close
torch.distributed.init_process_group("gloo")
rank = int(os.environ["RANK"])
torch.manual_seed(0)
images = torch.randn(8, 3, 64, 64)
network = timm.create_model("vit_tiny_patch16_224", img_size=64, embed_dim=12, depth=4, num_classes=3)
alone = lt.replace_pooling(network, images[::2])
shared = torch.nn.parallel.DistributedDataParallel(lt.replace_pooling(network, images[rank::2]))
for model, batch in ((alone, images), (shared, images[rank::2])):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        (model(batch) - 1).square().mean().backward()
        optimiser.step()
close(shared(images), alone(images))
del shared, model  # so that the group's threads end before the interpreter does
torch.distributed.destroy_process_group()
print("agreed")
"""


@pytest.mark.slow
def test_two_processes_that_fit_on_their_own_images_train_as_the_first_would_alone():
    assert python(*TORCHRUN, "--no-python", sys.executable, "-c", DDP).count("agreed") == 2


class _Cosine(nn.Linear):
    def forward(self, features):
        return F.linear(F.normalize(features), F.normalize(self.weight))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ("resnet18", IMAGES), TypeError, "expected a classifier"),
        (lambda: (nn.DataParallel(_plain()), IMAGES), TypeError, "then wrap or compile"),
        (lambda: (lt.replace_pooling(_plain(), IMAGES), IMAGES), ValueError, "has a LASC head already"),
        (lambda: (_plain()[:5], IMAGES), ValueError, "must be a classifier"),
        (lambda: (timm.create_model("lcnet_035", num_classes=0), IMAGES), ValueError, "must be a classifier"),
        (lambda: (_plain()[:5].append(_Cosine(512, 3)), IMAGES), ValueError, "more than a linear map"),
        (lambda: (_plain(),), ValueError, r"does not take images of shape \(3, 224, 224\)"),
        (lambda: (_plain(), IMAGES.byte()), TypeError, "tensors of floats"),
        (lambda: (_plain(), ["cat.jpg"]), TypeError, "tensors of floats"),
        (lambda: (network("timm resnet"), IMAGES[:2, :, :32, :32]), ValueError, "only 8 places"),
        (lambda: (_plain(), []), ValueError, "there are no images"),
        (lambda: (_plain(), IMAGES * torch.nan), ValueError, "NaN"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        lt.replace_pooling(*call())


def test_a_misspelt_layer():
    with pytest.raises(ValueError, match=r"no layer 'layer5' .* some that do are conv1, .*layer3"):
        lt.replace_pooling(network("timm resnet"), layer="layer5")
