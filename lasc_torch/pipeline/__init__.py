"""The one way from images or feature files to codes, on which every task and experiment is built."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    # Pickles of release 0.1.0 look for the classifier here.
    if name == "ImageClassifier":
        return importlib.import_module("lasc_torch.tasks.classify.images").ImageClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
