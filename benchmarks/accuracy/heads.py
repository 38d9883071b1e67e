"""A linear classifier on a frozen network, after `replace_pooling` and after other kinds of pooling."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

import timm
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.harness import transfer
from benchmarks.harness.timing import Row, Setup, with_interval
from benchmarks.peers.heads import GeneralizedMean

COSTS = (10.0, 100.0, 1000.0)
SHARES = (0.5, 0.8, 1.2)
OURS = "replace_pooling"


def _tokens(feature_map: Tensor) -> Tensor:
    return (feature_map.flatten(2).mT if feature_map.ndim == 4 else feature_map).float().cpu()


def _features(setup: Setup, network: nn.Module, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What the network pools, the descriptors that it pools, and those that `replace_pooling` reads."""
    own, last, inner = [], [], []
    final = network.layer4 if hasattr(network, "layer4") else network.norm
    earlier = network.get_submodule(lt.replace_pooling(network).lasc.site.layer)
    with (
        network.get_classifier().register_forward_hook(
            lambda _, inputs, __: own.append(inputs[0].float().cpu())
        ),
        final.register_forward_hook(lambda _, __, output: last.append(_tokens(output))),
        earlier.register_forward_hook(lambda _, __, output: inner.append(_tokens(output))),
    ):
        transfer.outputs(setup, network, pixels)
    return torch.cat(own), torch.cat(last), F.normalize(torch.cat(inner), dim=2)


def _unit(features: Tensor, rows: Tensor) -> Tensor:
    return features / features[rows].square().sum(1).mean().sqrt()


def _rivals(own: Tensor, last: Tensor, inner: Tensor, rows: Tensor, seed: int) -> dict[str, list[Tensor]]:
    """Each one's features, at every setting that validation may choose."""

    def netvlad(tokens: Tensor, size: int) -> Tensor:
        return lt.VLAD(tokens.shape[2], size, assignment="soft").fit(tokens[rows], seed=seed)(tokens)

    def beside(code: Tensor) -> list[Tensor]:
        return [torch.cat([_unit(own, rows), share * _unit(code, rows)], 1) for share in SHARES]

    return {
        "its own pooling": [own],
        "the average": [last.mean(1)],
        "GeM": [GeneralizedMean(exponent, trainable=False)(last) for exponent in (2.0, 3.0)],
        "NetVLAD": [netvlad(last, 32)],
        "its own, and the earlier layer's average": beside(inner.mean(1)),
        "its own, and the earlier layer's NetVLAD": beside(netvlad(inner, 16)),
    }


def _accuracy(candidates: list[Tensor], labels: Tensor, rows: Tensor, n_pool: int) -> float:
    """On the test images, which follow the pool, for the features and the C that validate best."""
    is_validation = torch.ones(n_pool, dtype=torch.bool).index_fill(0, rows, False)
    results = []
    for features in candidates:
        # The solution lies in the span of the training rows, where it is much quicker to find.
        spanned = (_unit(features, rows) @ torch.linalg.qr(features[rows].T).Q).numpy()
        for cost in COSTS:
            model = LogisticRegression(C=cost, max_iter=1000).fit(spanned[rows], labels[rows])
            is_right = (torch.from_numpy(model.predict(spanned)) == labels).double()
            results.append((is_right[:n_pool][is_validation].mean(), is_right[n_pool:].mean()))
    return 100 * float(max(results, key=lambda result: result[0])[1])


@torch.no_grad()
def _accuracies(setup: Setup, network: nn.Module, data_set: str) -> dict[str, list[float]]:
    """Each head's, for each seed."""
    pool, test = transfer.pool_and_test(setup, data_set)
    pixels, labels = (torch.cat(parts) for parts in zip(pool, test, strict=True))
    features = _features(setup, network, pixels)
    accuracies = defaultdict(list)
    for seed in transfer.SEEDS[: setup.amount(None, 2)]:
        rows = transfer.is_training(pool.labels, seed).nonzero()[:, 0]
        model = lt.replace_pooling(network, transfer.standardized(pixels[rows], network), seed=seed)
        model.reset_classifier(0)
        heads = _rivals(*features, rows, seed) | {OURS: [transfer.outputs(setup, model, pixels)]}
        for head, candidates in heads.items():
            accuracies[head].append(_accuracy(candidates, labels, rows, len(pool.labels)))
    return accuracies


def run(setup: Setup) -> Iterator[Row]:
    for title, name in transfer.NETWORKS.items():
        network = timm.create_model(name, pretrained=True).to(setup.device, memory_format=torch.channels_last)
        by_set = {each: _accuracies(setup, network, each) for each in transfer.SETS[: setup.amount(None, 1)]}
        heads = list(next(iter(by_set.values())))
        by_seed = {
            head: [
                statistics.fmean(scores)
                for scores in zip(*(each[head] for each in by_set.values()), strict=True)
            ]
            for head in heads
        }
        for head in heads:
            # A ResNet's own pooling is the average, and a ViT's is its class token.
            if head == "the average" and network.global_pool != "token":
                continue
            yield {
                "network": title,
                "head": head,
                **{data_set: statistics.fmean(each[head]) for data_set, each in by_set.items()},
                "mean": statistics.fmean(by_seed[head]),
                "replace_pooling's lead": "" if head == OURS else with_interval(by_seed[OURS], by_seed[head]),
            }
