"""Trainable heads on cached ResNet-18 tokens of 15-Scene (256 pixels), all under one fixed schedule."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lasc_torch as lt
from benchmarks.harness import deep_features as deep
from benchmarks.harness.timing import Row, Setup, timed
from benchmarks.peers.heads import GeneralizedMean
from lasc_torch.encoders.presets import build_encoder

EPOCHS = 8
BATCH = 50
# Codes have unit length, which would keep the logits too small.
LOGIT_SCALE = 20


def _train(head: nn.Module, tokens: Tensor, labels: Tensor) -> nn.Module:
    linear = nn.Linear(head(tokens[:1].float()).shape[1], 15, device=tokens.device)
    groups = [{"params": linear.parameters(), "lr": 3e-3}, {"params": head.parameters(), "lr": 3e-4}]
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * len(tokens) // BATCH)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(tokens)).split(BATCH):
            optimiser.zero_grad()
            F.cross_entropy(LOGIT_SCALE * linear(head(tokens[batch].float())), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return nn.Sequential(head, linear)


def run(setup: Setup) -> Iterator[Row]:
    (train, train_labels), (test, test_labels) = deep.scene_tokens(setup, (256,))
    heads = {
        "average pooling": GeneralizedMean(1.0, trainable=False),
        "GeM": GeneralizedMean(3.0, trainable=True),
        "NetVLAD, 32": lt.VLAD(512, 32, assignment="soft", trainable=True),
        "LASC, 32 x 32": lt.LASC(512, 32, 32, block_norm=0.5, trainable=True),
        "LASC, the deep default": build_encoder("lasc", 512, True, trainable=True),
    }
    for name, head in heads.items():
        torch.manual_seed(0)
        head.to(setup.device)
        if isinstance(head, lt.Encoder):
            head.fit(train, max_samples=40_000, kmeans="torch")
        net, seconds = timed(partial(_train, head, train, train_labels))
        with torch.no_grad():
            predicted = torch.cat([net(batch.float()).argmax(1) for batch in test.split(BATCH)])
            row: Row = {
                "head": name,
                "accuracy": deep.class_accuracy(test_labels, predicted),
                "seconds": seconds,
            }
            if isinstance(head, lt.LASC):
                row["never win"] = head.size - len(head.search(train.flatten(0, 1)).indices.unique())
        yield row
