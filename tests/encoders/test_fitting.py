"""What `fit` and `fit_batches` take, and what holds while they run."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import lasc_torch as lt
from lasc_torch.backends import registry
from tests.helpers import ENCODERS, blobs, fitted

POINTS = blobs(600, 8)
TOKENS = POINTS.view(20, 30, 8)
PADDED = torch.cat([TOKENS, torch.full((20, 2, 8), 99.0)], 1)
PADDED_MAPS = PADDED.mT.unflatten(2, (4, 8))
MASK = (torch.arange(32) < 30).expand(20, -1)
LABELS = torch.arange(20) % 2


def _loader(*fields):
    return DataLoader(TensorDataset(*fields), 7)


def _is_fitted_on_the_points(encoder):
    return torch.equal(encoder.dictionary.centers, fitted("lasc").dictionary.centers)


@pytest.mark.parametrize(
    "arguments",
    [
        (list(TOKENS),),
        (PADDED.where(MASK[:, :, None], torch.nan), MASK),
        (TOKENS.mT.unflatten(2, (5, 6)),),
        (torch.nested.nested_tensor(list(POINTS.split([100, 500])), layout=torch.jagged),),
        (POINTS.numpy(),),
        (np.asfortranarray(POINTS.double().numpy()),),
        (POINTS.flip(0).numpy()[::-1],),
        (pd.DataFrame(POINTS.numpy()),),
        (PADDED.numpy(), MASK.numpy()),
        (np.split(POINTS.numpy(), [100]),),
        (np.array(np.split(POINTS.numpy(), [100]), object),),
    ],
)
def test_fit_takes_any_form(arguments):
    assert _is_fitted_on_the_points(ENCODERS["lasc"](8).fit(*arguments, kmeans="torch"))


@pytest.mark.parametrize(
    "batches",
    [
        DataLoader(TOKENS, 7),
        _loader(TOKENS),
        _loader(TOKENS, LABELS),
        _loader(TOKENS, torch.ones(20, 3, dtype=torch.bool)),
        _loader(TOKENS, torch.arange(600).view(20, 30)),
        _loader(POINTS, torch.arange(600) < 5),
        _loader(PADDED, MASK),
        _loader(PADDED, MASK, LABELS),
        _loader(PADDED, LABELS, MASK),
        _loader(PADDED, MASK.long(), LABELS),
        _loader(PADDED.roll(2, 1), torch.zeros(20, 32).long(), MASK.roll(2, 1).int()),
        [{"labels": LABELS, "token_type_ids": 1 - MASK.long(), "attention_mask": MASK.long(), "x": PADDED}],
        [{"pooled": PADDED[:, 0], "tokens": PADDED, "coords": PADDED[:, :, :2], "lengths": MASK.sum(1)}],
        [{"maps": PADDED_MAPS.numpy(), "mask": MASK.unflatten(1, (4, 8)).numpy()}],
        [{"bags": list(TOKENS), "names": ["a name"] * 20}],
        DataLoader([{"x": bag, "y": 1, "name": "a"} for bag in TOKENS], 7, collate_fn=lt.Bags.collate),
        _loader(PADDED, LABELS, MASK.sum(1)),
        _loader(PADDED_MAPS, MASK.unflatten(1, (4, 8))),
        _loader(PADDED_MAPS, MASK.unflatten(1, (1, 4, 8))),
        [(PADDED.numpy(), MASK.numpy())],
        [(POINTS, ["a name"] * 600)],
        [(list(TOKENS), LABELS)],
        [list(TOKENS)],
        [[lt.Bags.from_list([bag]) for bag in TOKENS]],
        [[lt.Bags.from_list(list(half)) for half in TOKENS.split(10)]],
        DataLoader(list(zip(TOKENS, LABELS, strict=True)), 7, collate_fn=lt.Bags.collate),
    ],
)
def test_fit_batches_takes_any_stream(batches):
    assert _is_fitted_on_the_points(ENCODERS["lasc"](8).fit_batches(batches, kmeans="torch"))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (_loader(PADDED, MASK.long().roll(5, 1)), "if that is a mask, yield it as bool"),
        ([{"x": PADDED, "key_padding_mask": ~MASK}], "'key_padding_mask' may keep tokens or drop them"),
        ([{"x": PADDED, "attention_mask": MASK.float().log()}], "mask must be bool, or the integers"),
        ([{"x": PADDED, "mask": MASK * 7}], "mask must be bool, or the integers"),
        ([{"x": TOKENS, "target": TOKENS}], r"\['x', 'target'\] could be that"),
        ([{"input_ids": MASK.long()}], "none could be that"),
        (_loader(PADDED, MASK.float()), "if that is a mask, yield it as bool"),
        (_loader(PADDED, MASK, ~MASK), "several tensors that could be its mask"),
    ],
)
def test_a_doubtful_mask_is_not_guessed_at(batches, message):
    with pytest.raises(ValueError, match=message):
        ENCODERS["lasc"](8).fit_batches(batches)


@pytest.mark.parametrize("name", ENCODERS)
def test_fitting_and_encoding_follow_the_backend(name, monkeypatch):
    """Here "auto" would take a backend that covers every op, and fails in each."""
    eager = registry.Backend("eager", "cpu")
    for op in registry.BACKENDS["torch"].entries:
        eager.register(op, "sys:exit")
    monkeypatch.setattr(registry, "BACKENDS", {"eager": eager} | registry.BACKENDS)
    assert fitted(name, backend="torch")(TOKENS).isfinite().all()
    with pytest.raises(TypeError, match="exit expected at most 1 argument"):
        fitted(name)


def test_a_failed_fit_leaves_the_earlier_dictionary(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    encoder = fitted("fisher")
    codes = encoder(TOKENS)
    monkeypatch.setattr(encoder.dictionary, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        encoder.fit(POINTS * 2 + 1)
    assert torch.equal(encoder(TOKENS), codes)
