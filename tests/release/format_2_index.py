"""An index of files in format version 2: `python -m tests.release.format_2_index FOLDER PHOTOS`.

It was saved three times, so its journal holds an addition and a removal.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import lasc_torch as lt


def write(folder, photos):
    pixels = np.load(Path(__file__).parent / "0.1.0/arrays.npz")["pixels"]
    paths = [photos / f"vue {number} é.png" for number in range(len(pixels))]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    folder.mkdir()
    saved = folder / "photos.index"
    lt.save(lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 3, 4)).fit(paths[:5]), saved)
    lt.save(lt.load(saved).add(paths[5:]), saved)
    index = lt.load(saved).remove(paths[1:2])
    lt.save(index, saved)
    scores, rows = index.search(list(pixels), k=3)
    np.savez_compressed(folder / "outputs.npz", names=index.names_, scores=scores, rows=rows)


if __name__ == "__main__":
    write(*map(Path, sys.argv[1:]))
