"""`lasc reduce` with its defaults, on pooled ResNet-50 features of the real images."""

import json
from collections.abc import Iterator

import numpy as np
import torch
from typer.testing import CliRunner

import lasc_torch as lt
from benchmarks import deep_features as deep
from benchmarks.timing import Row, Setup
from lasc_torch.cli.main import app

FOLDERS = {"caltech256": ["caltech256/256_ObjectCategories"], "scene15": ["scene15/train", "scene15/test"]}
COLUMNS = ("method", "setting", "dimensions", "accuracy", "macro_f1", "seconds")


def run(setup: Setup) -> Iterator[Row]:
    for name, folders in FOLDERS.items():
        features = torch.cat([deep.resnet50_pooled(setup.data / folder, setup.device) for folder in folders])
        labels = [label for folder in folders for label in lt.class_folders(setup.data / folder)[1]]
        file = deep.CACHE / f"{name}-resnet50.npz"
        np.savez(file, features=features.numpy(), labels=labels)
        result = CliRunner().invoke(
            app, ["reduce", str(file), f"--device={setup.device}", "--json"], catch_exceptions=False
        )
        for row in json.loads(result.stdout)["results"]:
            yield {"data": name} | {column: row[column] for column in COLUMNS}
