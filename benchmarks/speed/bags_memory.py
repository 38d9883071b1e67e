"""`BagClassifier`'s peak memory as the number of feature files grows, each size in a process of its own.

The files are generated, with 20,000 instances of 1,024 features: 100 of them are a tenth of a study of
1,000 slides. One instance in a hundred marks every other bag. In float16 they take 4.5 GB of disk.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, in_new_process, timed
from lasc_torch._support.resources import require_disk
from lasc_torch._support.seeds import seeded

BAG_COUNTS = (25, 100)
N_TEST_BAGS = 10
N_INSTANCES = 20_000
DIM = 1024
_N_KINDS = 12
_MARKED_SHARE = 0.01


def _write_bag(folder: Path, number: int, n_instances: int) -> Path:
    """Instances of a few kinds in random shares. An odd bag also has some of a kind of its own."""
    kinds = torch.randn(_N_KINDS + 1, DIM, generator=seeded(0))
    generator = seeded(1 + number)
    shares = torch.rand(_N_KINDS, generator=generator)
    which = torch.multinomial(shares, n_instances, replacement=True, generator=generator)
    if number % 2:
        which[: int(_MARKED_SHARE * n_instances)] = _N_KINDS
    instances = torch.randn(n_instances, DIM, generator=generator).add_(kinds[which])
    file = folder / f"{number}.npy"
    np.save(file, instances.half().numpy())
    return file


def _measure(train: list[Path], test: list[Path], device: torch.device) -> Row:
    def labels(files: list[Path]) -> list[int]:
        return [int(file.stem) % 2 for file in files]

    model, seconds = timed(lambda: lt.BagClassifier(device=device).fit(train, labels(train)))
    return {"seconds to fit": seconds, f"accuracy on {len(test)} others": model.score(test, labels(test))}


def run(setup: Setup) -> Iterator[Row]:
    counts, n_instances = setup.amount((BAG_COUNTS, N_INSTANCES), ((20,), 200))
    n_files = max(counts) + N_TEST_BAGS
    with tempfile.TemporaryDirectory(prefix="lasc-bags-") as name:
        folder = Path(name)
        require_disk("the generated bags", 2 * n_files * n_instances * DIM, folder, "point TMPDIR elsewhere")
        files = [_write_bag(folder, number, n_instances) for number in range(n_files)]
        for n_bags in counts:
            row, peak = in_new_process(partial(_measure, files[:n_bags], files[-N_TEST_BAGS:], setup.device))
            size = 4 * n_bags * n_instances * DIM
            yield {"bags": n_bags, "GB as float32": size / 1e9, "peak GB": peak / 1e9} | row
