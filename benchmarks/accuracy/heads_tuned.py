"""A network fine-tuned for the same steps as it is, and after `replace_pooling`."""

import itertools
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import nn

import lasc_torch as lt
from benchmarks.harness import transfer
from benchmarks.harness.timing import Row, Setup, with_interval
from benchmarks.harness.transfer import Images

STEPS = 100
BATCH = 16


class Recipe(NamedTuple):
    network: str
    rate: float
    classifier_rate: float
    holds_batch_norms: bool = False

    def __str__(self) -> str:
        own = "" if self.classifier_rate == self.rate else f", the classifier {self.classifier_rate:g}"
        return f"{self.rate:g}{own}" + (", batch norms held" if self.holds_batch_norms else "")


# For each network, one rate for all weights, and the recipe that did best on validation images.
RECIPES = (
    Recipe("ResNet-18", 1e-3, 1e-3),
    Recipe("ResNet-18", 1e-4, 1e-2, holds_batch_norms=True),
    Recipe("ViT-Ti/16", 1.5e-4, 1.5e-4),
    Recipe("ViT-Ti/16", 5e-5, 2e-3),
)


def _fine_tune(setup: Setup, model: nn.Module, recipe: Recipe, train: Images, seed: int) -> None:
    steps = setup.amount(STEPS, 12)
    head = set(model.get_classifier().parameters())
    groups = [[each for each in model.parameters() if (each in head) == is_head] for is_head in (False, True)]
    optimiser = torch.optim.AdamW([{"params": group} for group in groups], fused=True)
    rates = [recipe.rate, recipe.classifier_rate]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, pct_start=0.1)
    generator = torch.Generator().manual_seed(seed)
    model.train(not recipe.holds_batch_norms)
    for _ in range(steps):
        rows = torch.randperm(len(train.labels), generator=generator)[:BATCH]
        pixels = transfer.standardized(train.pixels[rows], model)
        pixels[::2] = pixels[::2].flip(3)
        with transfer.mixed_precision(setup):
            loss = F.cross_entropy(model(pixels), train.labels[rows].to(setup.device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


def _accuracies(setup: Setup, recipe: Recipe, pool: Images, test: Images, seed: int) -> Iterator[float]:
    """That of the network as it is, and then ours, from the same weights and on the same batches."""
    train = Images(*(each[transfer.is_training(pool.labels, seed)] for each in pool))
    torch.manual_seed(seed)
    name, n_classes = transfer.NETWORKS[recipe.network], int(train.labels.max()) + 1
    network = timm.create_model(name, pretrained=True, num_classes=n_classes)
    network.to(setup.device, memory_format=torch.channels_last)
    for model in (
        network,
        lt.replace_pooling(network, transfer.standardized(train.pixels, network), seed=seed),
    ):
        _fine_tune(setup, model, recipe, train, seed)
        predicted = transfer.outputs(setup, model, test.pixels).argmax(1)
        yield 100 * float((predicted == test.labels).double().mean())


def run(setup: Setup) -> Iterator[Row]:
    recipes, data_sets = setup.amount((RECIPES, transfer.SETS[:2]), (RECIPES[-1:], transfer.SETS[:1]))
    every_own, every_ours = [], []
    for recipe, data_set in itertools.product(recipes, data_sets):
        pool, test = transfer.pool_and_test(setup, data_set)
        seeds = transfer.SEEDS[: setup.amount(None, 2)]
        own, ours = zip(*(_accuracies(setup, recipe, pool, test, seed) for seed in seeds), strict=True)
        every_own += own
        every_ours += ours
        yield _row(recipe.network, str(recipe), data_set, list(own), list(ours))
    yield _row("all", "", "", every_own, every_ours)


def _row(network: str, recipe: str, data_set: str, own: list[float], ours: list[float]) -> Row:
    return {
        "network": network,
        "learning rate": recipe,
        "data": data_set,
        "as it is, %": statistics.fmean(own),
        "replace_pooling, %": statistics.fmean(ours),
        "lead": with_interval(ours, own),
    }
