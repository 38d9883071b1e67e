"""The regressor and the encoders that only `fit` chooses: `python -m tests.release.format_3_bags FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import lasc_torch as lt
from lasc_torch.encoders.centered_mean import CenteredMean
from lasc_torch.encoders.extremes import Extremes
from testbed.slides import Slides

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    bags, labels = Slides(0, 8, 3, (60, 60)).rare(24, scattered=True)
    regressor = lt.BagRegressor(CenteredMean(8, whiten=True, scale=2)).fit(bags, np.mean(bags, (1, 2)))
    classifier = lt.BagClassifier(Extremes(8, 6, 2)).fit(bags, labels)
    lt.save(regressor, folder / "bag_regressor.safetensors")
    lt.save(classifier, folder / "bag_extremes.safetensors")
    np.savez_compressed(
        folder / "outputs_of_bags.npz",
        bags=bags[:4],
        bag_regressor=regressor.predict(bags[:4]),
        bag_extremes=classifier.decision_function(bags[:4]),
    )
