"""`compact` beside `paper` and the improved Fisher vector, on ten of DTD's textures, five images each."""

import statistics
from collections.abc import Iterator

from benchmarks.accuracy.presets import N_SPLITS, fit_and_evaluate
from benchmarks.harness.timing import Row, Setup, with_interval
from lasc_torch.experiments import layouts, protocols
from lasc_torch.experiments.config import Data


def run(setup: Setup) -> Iterator[Row]:
    # Half of each class is for training and validation, and the other half is only ever tested on.
    protocol = Data(train_per_class=[5], repeats=setup.amount(N_SPLITS, 2), reserve=30)
    splits = list(protocols.splits(layouts.read_dataset(setup.data / "textures", "folders"), protocol, 0))
    accuracies = {}
    for method in ("compact", "paper", "Fisher vector"):
        accuracies[method] = [fit_and_evaluate(method, split, str(setup.device))[0] for split in splits]
        lead = "" if method == "compact" else with_interval(accuracies["compact"], accuracies[method])
        yield {"method": method, "accuracy": statistics.fmean(accuracies[method]), "compact's lead": lead}
