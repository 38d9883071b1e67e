"""An encoder of one's own, as the manual writes it and as release 0.1.0 allowed."""

import re

import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

import lasc_torch as lt
from lasc_torch._support import registration
from lasc_torch.cli.main import app
from lasc_torch.encoders.presets import build_encoder
from tests import reference
from tests.helpers import PYRAMID, ROOT, blobs, close, random_bags

EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[0]
DEFINITION = EXAMPLE.partition("paths, labels =")[0]
BAGS = random_bags([200, 0, 30], 8)


@pytest.fixture(autouse=True)
def _own_registry():
    """The library's own classes stay, as a module that a test imports registers its class only once."""
    registry = registration._REGISTERED
    before = dict(registry)
    registry.pop("SplitVLAD", None)
    yield
    own = {name: kind for name, kind in registry.items() if kind.__module__.startswith("lasc_torch.")}
    registry.clear()
    registry.update(before | own)


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "split_vlad.py").write_text(DEFINITION)
    return str(tmp_path / "split_vlad.py")


@pytest.fixture
def split_vlad(plugin):
    registration.run_plugin(plugin)
    return registration.class_named("SplitVLAD")


def test_the_manual_s_example_is_short():
    assert len(EXAMPLE.splitlines()) < 40


@pytest.mark.parametrize(("pooling", "merge"), [("sum", torch.sum), ("max", torch.amax)])
def test_codes_are_weighted_and_pooled_by_the_formula(split_vlad, pooling, merge, monkeypatch):
    monkeypatch.setattr(split_vlad, "pooling", pooling)
    encoder = split_vlad(8, 5, k=2, pyramid=PYRAMID, power=0.5).fit(blobs(600, 8))
    weights = torch.rand(230)
    residuals = BAGS[0].double()[:, None] - encoder.dictionary.centers
    is_near = F.one_hot(residuals.norm(dim=2).argsort()[:, :2], 5).sum(1)
    codes = torch.stack([residuals.relu(), (-residuals).relu()], 2)
    pooled = reference.pool(
        codes * (is_near * weights[:200, None])[:, :, None, None], BAGS.xy[:200], PYRAMID, merge
    )
    close(encoder(BAGS, weights=weights)[0], reference.normalize(pooled, 0.5, 0))
    assert not encoder(BAGS)[1].any()
    assert encoder([]).shape == (0, encoder.out_features)


def test_it_is_a_layer(split_vlad):
    encoder = split_vlad(8, 5, trainable=True).fit(blobs(600, 8)).double()
    tokens = blobs(20, 8, seed=3).double().view(2, 10, 8).requires_grad_()
    assert torch.autograd.gradcheck(encoder, tokens, fast_mode=True)
    assert torch.autograd.grad(encoder(tokens).sum(), encoder.dictionary.centers)[0].any()


def test_its_settings_are_known(split_vlad):
    encoder = build_encoder("SplitVLAD", 8, deep=False, size=5, k=2).fit(blobs(600, 8))
    assert (encoder.size, encoder.k, encoder.pyramid) == (5, 2, PYRAMID)
    assert encoder.fitting_settings() == {"in_features": 8, "n_words": 5}
    assert torch.equal(encoder.with_settings(k=1, power=0.5).dictionary.centers, encoder.dictionary.centers)


def test_a_file_needs_the_class_to_be_registered(split_vlad, tmp_path):
    encoder = split_vlad(8, 5, k=2, pyramid=PYRAMID).fit(blobs(600, 8))
    lt.save(encoder, tmp_path / "model.safetensors")
    assert torch.equal(lt.load(tmp_path / "model.safetensors")(BAGS), encoder(BAGS))
    del registration._REGISTERED["SplitVLAD"]
    with pytest.raises(ValueError, match=r"SplitVLAD.*--plugin"):
        lt.load(tmp_path / "model.safetensors")
    with pytest.raises(TypeError, match=r"@lt\.register"):
        lt.save(encoder, tmp_path / "model.safetensors")


def test_the_commands_and_a_config_take_it_by_name(plugin, stripes, tmp_path):
    pytest.importorskip("pydantic")
    model = tmp_path / "model.safetensors"
    (tmp_path / "run.toml").write_text('[[method]]\nname = "mine"\nencoder = "SplitVLAD"\nsize = 3\nk = 2\n')
    for command in (
        ["fit", stripes / "train", "-o", model, "--encoder=SplitVLAD", "--size=3", "--bin-sizes=4"],
        ["predict", model, stripes / "test"],
        ["run", tmp_path / "run.toml", "--data", stripes, "--out", tmp_path / "out"],
    ):
        result = CliRunner().invoke(app, ["--plugin", plugin, *map(str, command)])
        assert result.exit_code == 0, result.output
    assert type(lt.load(model).encoder_).__name__ == "SplitVLAD"


def test_a_name_is_not_taken_from_another_class(split_vlad, plugin):
    registration.run_plugin(plugin)
    for name in ("LASC", "SplitVLAD"):
        with pytest.raises(ValueError, match="is taken by"):
            lt.register(type(name, (lt.Encoder,), {}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda words, codes: (words, codes[:, :, 0]), r"must return \(N, k\) and"),
        (lambda words, codes: (words + 1, codes), "entries from 0 to size - 1"),
    ],
)
def test_a_hook_s_mistake_is_named(split_vlad, spoil, message):
    class Mistaken(split_vlad):
        def code_descriptors(self, descriptors):
            return spoil(*super().code_descriptors(descriptors))

    with pytest.raises(ValueError, match=message):
        Mistaken(8, 5).fit(blobs(600, 8))(BAGS)


def test_a_subclass_that_passes_its_arguments_on_has_its_base_s_settings():
    class Scaled(lt.VLAD):
        def __init__(self, *args, factor=2.0, **kwargs):
            super().__init__(*args, **kwargs)
            self.factor = factor

    assert Scaled(8, 5, factor=3.0, power=0.5).settings() == lt.VLAD(8, 5, power=0.5).settings() | {
        "factor": 3.0
    }
