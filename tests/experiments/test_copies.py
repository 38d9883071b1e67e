import shutil

import torch

from lasc_torch.experiments import runner
from lasc_torch.experiments.config import Config
from lasc_torch.experiments.toml_files import read_config

CONFIG = """
C = [1]
features.bin_sizes = [4]
data.train_per_class = [1]
method = [{ name = "words", encoder = "vlad", size = 2 }]
"""


def test_copies_of_a_training_image_are_not_scored_and_other_copies_count_once(stripes, tmp_path):
    for label in ("flat", "upright"):
        (folder := tmp_path / "data" / label).mkdir(parents=True)
        for number in range(9):
            shutil.copy(stripes / "train" / label / f"{number % 3}.png", folder / f"{number}.png")
    (file := tmp_path / "config.toml").write_text(CONFIG)
    lines = []
    config = read_config(file, Config, ())
    runner.run(config, tmp_path / "data", tmp_path / "out", torch.device("cpu"), announce=lines.append)
    assert "2 images to train on, 4 to score" in lines[-1]
