"""A classifier with a learnt range, in format version 3: `python -m tests.release.format_3 FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import lasc_torch as lt
from tests.helpers import small_classifier
from tests.release.format_2 import FORMAT_1

INPUTS = np.load(FORMAT_1 / "arrays.npz")
TWELVE_BITS = list(INPUTS["pixels"] * np.uint16(16))

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    model = small_classifier().fit(TWELVE_BITS, INPUTS["image_labels"])
    lt.save(model, folder / "learnt_range.safetensors")
    np.savez_compressed(folder / "outputs.npz", scores=model.decision_function(TWELVE_BITS))
