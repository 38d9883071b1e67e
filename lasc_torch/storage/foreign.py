"""What a file may name of scikit-learn and NumPy: estimators, and functions that they take as settings."""

import importlib
from typing import Any

import numpy as np

PIPELINE = "sklearn.pipeline.Pipeline"

_MODULES_OF_ESTIMATORS = {
    f"sklearn.{name}"
    for name in (
        *("cluster", "compose", "cross_decomposition", "decomposition", "discriminant_analysis"),
        *("feature_extraction.text", "feature_selection", "impute", "kernel_approximation", "linear_model"),
        *("manifold", "neighbors", "neural_network", "pipeline", "preprocessing", "random_projection", "svm"),
    )
}
_SCORES = (
    "chi2",
    "f_classif",
    "f_regression",
    "mutual_info_classif",
    "mutual_info_regression",
    "r_regression",
)
_NUMPY = ("mean", "median", "max", "min", "float32", "float64")


def name_of(thing: Any) -> str | None:
    """The public name of a class or function, if `estimator_named` or `function_named` would give it back."""
    module = "numpy" if isinstance(thing, np.ufunc) else str(getattr(thing, "__module__", "")).split("._")[0]
    name = f"{module}.{getattr(thing, '__name__', '')}"
    return name if thing is estimator_named(name) or thing is function_named(name) else None


def estimator_named(name: str) -> type[Any] | None:
    """The estimator that is called, say, `sklearn.decomposition.PCA`."""
    module, _, attribute = name.rpartition(".")
    if module not in _MODULES_OF_ESTIMATORS:
        return None
    from sklearn.base import BaseEstimator

    kind = vars(importlib.import_module(module)).get(attribute)
    return kind if isinstance(kind, type) and issubclass(kind, BaseEstimator) else None


def function_named(name: str) -> Any:
    """The function that is called, say, `numpy.sqrt`. All of them only compute."""
    module, _, attribute = name.rpartition(".")
    if module == "numpy" and (attribute in _NUMPY or isinstance(vars(np).get(attribute), np.ufunc)):
        return getattr(np, attribute)
    if module == "sklearn.feature_selection" and attribute in _SCORES:
        return getattr(importlib.import_module(module), attribute)
    return None
