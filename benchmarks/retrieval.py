"""The manual's retrieval example at full size: each 15-Scene test image queries the other 2,984."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

import lasc_torch as lt
from benchmarks import deep_features as deep
from benchmarks.timing import Row, Setup
from lasc_torch.encoders.presets import build_encoder


def _mean_average_precision(codes: Tensor, labels: Tensor) -> float:
    codes = F.normalize(codes)
    hits = (
        labels[(codes @ codes.T).fill_diagonal_(2).argsort(1, descending=True)[:, 1:]] == labels[:, None]
    ).float()
    precision = hits.cumsum(1) / hits.new_ones(hits.shape[1]).cumsum(0)
    return 100 * float(((precision * hits).sum(1) / hits.sum(1)).mean())


def run(setup: Setup) -> Iterator[Row]:
    (train, _), (test, labels) = deep.scene_tokens(setup.data, setup.device)
    lasc = build_encoder("lasc", 512, True).to(setup.device).fit(train, max_samples=40_000, kmeans="torch")
    for name, encode in (("LASC", lasc), ("average pooling", deep.average_pooling)):
        known, codes = encode(train), encode(test)
        row: Row = {"codes": name, "as they are": _mean_average_precision(codes, labels)}
        for whiten in (True, False):
            for size in (128, 512):
                reduced = lt.PCA(size, whiten=whiten).fit(known).transform(codes)
                row[f"{'whitened' if whiten else 'PCA'} {size}"] = _mean_average_precision(reduced, labels)
        yield row
