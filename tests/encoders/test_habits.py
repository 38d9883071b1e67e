"""An encoder among the things that people do to a model: load it, average it, cast it, feed it sequences."""

import copy
from functools import partial

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load, save, save_file
from timm.utils import ModelEmaV2, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import lasc_torch as lt
from tests.helpers import ENCODERS, blobs, close, fitted

TOKENS = blobs(6 * 20, 8, seed=3).view(6, 20, 8)
CONFIG = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=9)


@pytest.fixture
def dirty_memory():
    """Under this setting, torch fills new memory with NaN and with True."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def _bert_with(make_layer):
    class Pooled(transformers.BertModel):
        def __init__(self, config):
            super().__init__(config)
            self.pool = make_layer()

    return Pooled


@pytest.mark.parametrize(
    "make", [partial(lt.LASC, 8, 4, 3, sigma=0.7), *(partial(each, 8) for each in ENCODERS.values())]
)
def test_a_layer_that_is_new_to_a_checkpoint_is_unfitted_and_then_fits(make, tmp_path, dirty_memory):
    transformers.BertModel(CONFIG).save_pretrained(tmp_path / "plain")
    kind = _bert_with(make)
    model = kind.from_pretrained(tmp_path / "plain")
    assert not model.pool.is_fitted
    with pytest.raises(RuntimeError, match="is not fitted"):
        model.pool(TOKENS)
    expected = make().fit(TOKENS, kmeans="torch")(TOKENS)
    assert torch.equal(model.pool.fit(TOKENS, kmeans="torch")(TOKENS), expected)
    model.save_pretrained(tmp_path / "pooled")
    assert torch.equal(kind.from_pretrained(tmp_path / "pooled").pool(TOKENS), expected)


def test_to_empty_leaves_a_layer_unfitted_and_the_average_ready(dirty_memory):
    with torch.device("meta"):
        layers = copy.deepcopy(nn.ModuleList([lt.LASC(8), lt.Average(8)]))
    lasc, average = layers.to_empty(device="cpu")
    assert type(lasc.fitted) is torch.Tensor
    assert not lasc.is_fitted
    close(average(TOKENS), nn.functional.normalize(TOKENS.mean(1)))


def _as_released(state):
    kept = {key: tensor for key, tensor in state.items() if not key.endswith("_extra_state")}
    return {key: tensor.bool() if key.endswith("fitted") else tensor for key, tensor in kept.items()}


def test_from_pretrained_checks_the_settings_and_takes_a_checkpoint_without_them(tmp_path):
    model = _bert_with(lambda: fitted("lasc"))(CONFIG)
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="saved with k=3, and this LASC has k=1"):
        _bert_with(lambda: ENCODERS["lasc"](8, k=1)).from_pretrained(tmp_path)
    save_file(_as_released(model.state_dict()), tmp_path / "model.safetensors")
    layer = _bert_with(lambda: ENCODERS["lasc"](8)).from_pretrained(tmp_path).pool
    assert torch.equal(layer(TOKENS), model.pool(TOKENS))
    model.pool.load_state_dict(layer.state_dict())


def _with_torch(**options):
    def start(model):
        # torch averages no model that has no parameters.
        model.other = nn.Parameter(torch.zeros(1))
        average = AveragedModel(model, **options)
        return average.module, average.update_parameters

    return start


def _with_timm(kind):
    def start(model):
        average = kind(model, decay=0.9)
        return average.module, average.update

    return start


AVERAGES = {
    "SWA": _with_torch(),
    "SWA with buffers": _with_torch(use_buffers=True),
    "EMA with buffers": _with_torch(use_buffers=True, multi_avg_fn=get_ema_multi_avg_fn(0.999)),
    "timm's second": _with_timm(ModelEmaV2),
    "timm's third": _with_timm(ModelEmaV3),
}


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("name", ["lasc", "fisher", "netvlad"])
@pytest.mark.parametrize("kind", AVERAGES)
class TestAnAverageOfWeights:
    def test_works_after_fit(self, kind, name, trainable):
        layer = fitted(name, trainable=trainable)
        averaged, update = AVERAGES[kind](layer)
        for _ in range(3):
            update(layer)
        blank = ENCODERS[name](8)
        blank.load_state_dict(averaged.state_dict(), strict=False)
        close(averaged(TOKENS), layer(TOKENS))
        close(blank(TOKENS), layer(TOKENS))

    @pytest.mark.parametrize("updates_before_fit", [0, 2])
    def test_begun_before_fit_is_right_or_refused(self, kind, name, trainable, updates_before_fit):
        layer = ENCODERS[name](8, trainable=trainable)
        averaged, update = AVERAGES[kind](layer)
        for step in range(4):
            if step == updates_before_fit:
                layer.fit(TOKENS, kmeans="torch")
            update(layer)
        # torch's first update is a copy, and so are all its updates of buffers, unless it is told otherwise.
        is_copied = "timm" not in kind and (not updates_before_fit or (kind == "SWA" and not trainable))
        blank = ENCODERS[name](8)
        blank.load_state_dict(averaged.state_dict(), strict=False)
        for twin in (averaged, blank):
            if is_copied:
                close(twin(TOKENS), layer(TOKENS))
            else:
                with pytest.raises(RuntimeError, match="average of weights that began before fit"):
                    twin(TOKENS)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ENCODERS)
def test_a_model_cast_to_half_precision_trains(name, dtype, device):
    layer = ENCODERS[name](8, trainable=True).to(device, dtype).fit(TOKENS.to(dtype), kmeans="torch")
    model = nn.Sequential(layer, nn.Linear(layer.out_features, 2)).to(device, dtype)
    x = TOKENS.to(device, dtype).requires_grad_()
    model(x).sum().backward()
    assert x.grad.isfinite().all()
    assert layer(list(x)).dtype == layer(lt.Bags.from_list(list(x))).dtype == dtype
    close(layer(x), copy.deepcopy(layer).float()(x.float()), 1e-2)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("lasc", {"k": 1}),
        ("lasc", {"whiten": False}),
        ("lasc", {"pyramid": ((2, 2),)}),
        ("lasc", {"proximity": "likelihood"}),
        ("fisher", {"power": 1.0}),
        ("vlad", {"block_norm": 0.5}),
        ("llc", {"pooling": "max"}),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_a_state_with_other_settings_is_refused_and_changes_nothing(name, change, strict):
    state = load(save(nn.Sequential(fitted(name)).state_dict()))
    other = ENCODERS[name](8, **change).fit(TOKENS, kmeans="torch")
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(RuntimeError, match=f"saved with {next(iter(change))}="):
        nn.Sequential(other).load_state_dict(state, strict)
    torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


def test_the_state_of_another_method_is_refused():
    with pytest.raises(RuntimeError, match=r"saved with method='VLAD', .* has method='SuperVector'"):
        lt.SuperVector(8, 5).load_state_dict(fitted("vlad").state_dict())


def test_a_subclass_that_keeps_no_arguments_has_its_settings_checked():
    class Pool(lt.LASC):
        def __init__(self, dim, neighbours):
            super().__init__(dim, 5, 3, neighbours)

    state = Pool(8, 3).fit(blobs(600, 8), kmeans="torch").state_dict()
    ENCODERS["lasc"](8).load_state_dict(state)
    with pytest.raises(RuntimeError, match="saved with k=3, and this Pool has k=2"):
        Pool(8, 2).load_state_dict(state)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda state: state,
        _as_released,
        lambda state: {key: tensor.bfloat16().float() for key, tensor in state.items()},
        lambda state: {key: sum([tensor / 7] * 7) for key, tensor in state.items()},
    ],
    ids=["as it is", "without settings", "cast", "a soup"],
)
def test_a_state_loads_strictly_where_the_codes_are_the_same(change, assign):
    layer = fitted("lasc")
    twin = ENCODERS["lasc"](8, trainable=True, backend="torch", shrinkage=1.0)
    twin.load_state_dict(change(layer.state_dict()), assign=assign)
    close(twin(TOKENS), layer(TOKENS), 0.03)
    layer.load_state_dict(twin.state_dict())


def test_garbled_settings_are_named():
    state = fitted("lasc").state_dict()
    with pytest.raises(RuntimeError, match="garbled; to take its tensors all the same"):
        ENCODERS["lasc"](8).load_state_dict({key: 3 * tensor for key, tensor in state.items()})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 20), min_size=6, max_size=6), st.sampled_from([torch.int64, torch.uint8]))
def test_an_attention_mask_and_positions_along_one_axis(lengths, dtype):
    layer = fitted("lasc", pyramid=((1, 1), (1, 3)))
    whole = layer.with_settings(pyramid=((1, 1),))
    bags = [bag[:length] for bag, length in zip(TOKENS, lengths, strict=True)]
    times = [(torch.arange(length) + 0.25) / length for length in lengths]
    cells = [
        whole.pool([bag, *(bag[(3 * time).long() == third] for third in range(3))])[:, 0]
        for bag, time in zip(bags, times, strict=True)
    ]
    expected = layer.normalize(torch.stack(cells))

    mask = (torch.arange(20) < torch.tensor(lengths)[:, None]).to(dtype)
    padded = (torch.arange(20) + 0.25) / torch.tensor(lengths)[:, None]
    close(layer(TOKENS, mask, padded), expected)
    close(layer(TOKENS, mask, padded[:, :, None]), expected)
    close(layer(TOKENS[:1], mask[:1], padded[0]), expected[:1])
    close(layer(bags, xy=times), expected)
    close(layer(lt.Bags.from_list(bags, [time[:, None] for time in times])), expected)
