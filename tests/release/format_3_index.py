"""An index with tokens, in format 3: `python -m tests.release.format_3_index FOLDER`.

Its photos lie beside it, so wherever the two are checked out, they have moved together.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import ImageOps

import lasc_torch as lt
from tests.tasks.search.pictures import leaves, write_leaves

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    paths = write_leaves(folder / "photos", range(3), 40)
    ImageOps.mirror(leaves(1, 40)).save(folder / "photos/mirrored.png")
    index = lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 3, 4)).fit(paths)
    index.sync(folder / "photos", save_to=folder / "index")
    scores, rows = index.search(paths, k=4)
    np.savez_compressed(folder / "outputs.npz", scores=scores, rows=rows)
