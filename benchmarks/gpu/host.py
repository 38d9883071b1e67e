"""How long the host holds the interpreter's lock for each file that it feeds to a card. It needs no GPU.

py-spy samples a process that reads the files, and counts the samples in which some thread has the lock.
The card's work is left out: its decoder, the upload and the launches.
"""

import subprocess
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness.photos import write_photos
from benchmarks.harness.timing import Row, Setup
from lasc_torch.data.images import loading
from lasc_torch.data.images.image import ImageSettings
from lasc_torch.pipeline.pictures import Pictures

_SAMPLES_A_SECOND = 400


def _for_the_card(pictures: Pictures) -> Iterator[object]:
    pictures.check_headers()
    return map(pictures._jpeg, range(len(pictures.images)))


def _in_threads(pictures: Pictures) -> Iterator[object]:
    pictures.check_headers()
    return _threaded(pictures._pixels, pictures)


def _by_pillow(pictures: Pictures) -> Iterator[object]:
    return _threaded(lambda place: np.array(Image.open(pictures.images[place])), pictures)


def _threaded(read: Callable[[int], object], pictures: Pictures) -> Iterator[object]:
    """One thread, as the sampler needs a core too."""
    return loading.map_in_threads(read, range(len(pictures.images)), loading.MOST_IN_A_BATCH, n_threads=1)


WAYS = {
    "read for the card's decoder": _for_the_card,
    "decoded in threads": _in_threads,
    "np.array(Image.open(file)) in threads": _by_pillow,
}


def read_all(way: str, folder: str, repeats: str) -> None:
    files = sorted(Path(folder).glob("*.jpg")) * int(repeats)
    deque(WAYS[way](Pictures(files, ImageSettings())), maxlen=0)


def run(setup: Setup) -> Iterator[Row]:
    n_files, repeats = setup.amount((256, 64), (16, 256))
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder), n_files)
        stacks = Path(folder, "stacks.txt")
        spy = [
            Path(sysconfig.get_path("scripts"), "py-spy"),
            "record",
            "--gil",
            "--format=raw",
            f"--rate={_SAMPLES_A_SECOND}",
            "-o",
            stacks,
        ]
        for way in list(WAYS)[: setup.amount(3, 1)]:
            # It often reports an error once the process has ended, so its file is what counts.
            subprocess.run(
                [*spy, "--", sys.executable, "-m", __name__, way, folder, str(repeats)],
                capture_output=True,
                cwd=Path(__file__).parents[2],
            )
            lines = [
                line
                for line in stacks.read_text().splitlines()
                if "read_all (" in line or "_worker (" in line
            ]
            stacks.unlink()
            seconds = sum(int(line.rpartition(" ")[2]) for line in lines) / _SAMPLES_A_SECOND
            yield {"a photo": way, "ms under the lock": 1e3 * seconds / (n_files * repeats)}


if __name__ == "__main__":
    read_all(*sys.argv[1:])
