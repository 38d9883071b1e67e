"""LASC's mixture in format version 2: `python -m tests.release.format_2_mixture FOLDER`."""

import sys
from pathlib import Path

import lasc_torch as lt
from tests.release import format_2


def _models(inputs):
    encoder = lt.LASC(8, 9, 6, proximity="mixture", pyramid=((1, 1), (2, 1)))
    return {"mixture": encoder.fit(inputs["descriptors"])}


if __name__ == "__main__":
    format_2.write(Path(sys.argv[1]), _models, "outputs_of_the_mixture.npz")
