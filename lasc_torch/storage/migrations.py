"""All that is known of older files. Each stored object passes through here before its class sees it.

A setting that a file lacks takes the constructor's default, so to change a default takes a step here too.
"""

from collections.abc import Callable

import numpy as np
import torch

from lasc_torch._support.registration import class_named
from lasc_torch.storage.forms import Stored

FORMAT_VERSION = 3

# Fourteen bits in sixteen are seldom brighter than this on average.
_DARK = 0.15
_NEARLY_BLANK = 0.9


def _state_the_architecture(backbone: Stored) -> None:
    """With pretrained weights torchvision builds three networks otherwise, which the weights show."""
    name, weights = backbone.settings["model"], backbone.state
    architecture = {}
    if name == "torchvision/vit_h_14":
        architecture = {"image_size": backbone.settings["sizes"][0]}
    elif name in ("torchvision/inception_v3", "torchvision/googlenet"):
        was_trained = any(weights[key].any() for key in weights if key.endswith("running_mean"))
        has_side_heads = any("aux" in key.lower() for key in weights)
        architecture = {"transform_input": was_trained, "aux_logits": has_side_heads}
    backbone.settings.setdefault("architecture", architecture)


def _accept_any_exposure(classifier: Stored) -> None:
    """Its training images were not measured, so no image is to count as far from them."""
    classifier.state.setdefault("exposure_", {"brightness": (0.0, 1.0), "blankness": (0.0, 1.0)})


def _read_images_as_they_are(task: Stored) -> None:
    """No range was learnt. Faint 16-bit images are refused, unless it may have been fitted on such."""
    task.state["ranges_"] = {"uint8": (0.0, 255.0), "float32": (0.0, 1.0)}
    if task.state["exposure_"]["brightness"][0] < _DARK or _saw_blanks(task):
        task.state["ranges_"]["uint16"] = (0.0, 65535.0)
    task.state["exposure_"] |= {"contrast": (0.0, 1.0), "side": (0.0, 0.0)}


def _label_blanks(classifier: Stored) -> None:
    """They may have been a class, unless its images were measured and were not blank."""
    classifier.state["labels_blanks_"] = "exposure_" not in classifier.state or _saw_blanks(classifier)


def _saw_blanks(task: Stored) -> bool:
    return task.state["exposure_"]["blankness"][1] > _NEARLY_BLANK


def _remember_no_images(detector: Stored) -> None:
    """Its training images were not noted, so `calibrate` takes every image for a new one."""
    detector.state["fingerprints_"] = np.zeros((0, 576), np.uint8)
    detector.state["held_out_distances_"] = np.zeros(0, np.float32)
    detector.state["set_aside_"] = np.zeros(0, np.int64)


def _keep_the_reading_of_tokens(backbone: Stored) -> None:
    """Hiera's tokens were taken for rows, and a register for a class token. The later stages learnt that."""
    name = backbone.settings["model"]
    if name is None or "hiera" in name or any("reg_token" in key for key in backbone.state):
        backbone.settings["tokens_as_they_come"] = True


def _state_the_deviations(pca: Stored) -> None:
    """It must go on whitening as it did, since the stages after it were fitted on that."""
    if "components_" not in pca.state or "deviations_" in pca.state:
        return
    stored = pca.state["explained_variance_"]
    variances = torch.as_tensor(stored)
    least = torch.finfo(torch.as_tensor(pca.state["components_"]).dtype).eps * variances[0]
    deviations = variances.clamp(min=least).sqrt().where(least > 0, 1)
    pca.state["deviations_"] = deviations if torch.is_tensor(stored) else deviations.numpy(force=True)


def _stay_in_float32(task: Stored) -> None:
    """Its stages have no other precision stored, and another fit is to give them none."""
    task.settings.setdefault("precision", "float32")


def _score_by_the_peak(detector: Stored) -> None:
    """Its threshold was set on the peaks of square maps with a wider blur, and it has no layout."""
    if "scoring_" in detector.state:
        return
    scoring = class_named("Scoring")
    assert scoring is not None
    detector.settings["full_resolution"] = False
    learnt = {
        "scoring_": scoring(blur=0.75, n_hottest=1, square=True),
        "full_resolution_": False,
        "threshold_scores_": np.zeros(0, np.float32),
        "tints_": np.zeros(33, np.float32),
        "added_descriptors_": np.zeros((0, detector.state["encoder_"].in_features), np.float32),
        "added_counts_": np.zeros(0, np.int64),
    }
    detector.state.update(learnt)


def _keep_no_tokens(index: Stored) -> None:
    """It holds codes alone, and goes on with the dictionary that it has."""
    index.state.setdefault("codec_", None)
    index.state.setdefault("n_fitted_", 0)


# Each step with the last format that needs it. A file of format 2 can hold a model that was read from
# format 1 and saved again, and so lack the same.
_STEPS: list[tuple[int, str, Callable[[Stored], None]]] = [
    (1, "Backbone", _state_the_architecture),
    (2, "ImageClassifier", _accept_any_exposure),
    (2, "PCA", _state_the_deviations),
    (2, "Backbone", _keep_the_reading_of_tokens),
    (2, "ImageClassifier", _read_images_as_they_are),
    (2, "AnomalyDetector", _read_images_as_they_are),
    (2, "ImageIndex", _read_images_as_they_are),
    (2, "ImageClassifier", _label_blanks),
    (2, "BagClassifier", _label_blanks),
    (2, "AnomalyDetector", _remember_no_images),
    (3, "ImageClassifier", _stay_in_float32),
    (3, "AnomalyDetector", _stay_in_float32),
    (3, "AnomalyDetector", _score_by_the_peak),
    (3, "ImageIndex", _stay_in_float32),
    (3, "ImageIndex", _keep_no_tokens),
]


def migrate(class_name: str, stored: Stored, version: int) -> None:
    """Bring an object from a file of this format version up to date, in place."""
    for last_version, its_class, step in _STEPS:
        if version <= last_version and class_name == its_class:
            step(stored)
