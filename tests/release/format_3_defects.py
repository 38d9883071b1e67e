"""A detector with all that one can learn, in format 3: `python -m tests.release.format_3_defects FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import lasc_torch as lt
from lasc_torch.tasks.defects.networks import DefectBackbone
from tests.tasks.tiles import small_features, stained, tiles

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    features = DefectBackbone(small_features().model, "", (32,), unit_length=True)
    detector = lt.AnomalyDetector(features, full_resolution=True, region=np.tri(48).T, false_alarm_rate=0.2)
    frames, _ = stained(tiles(2, 1))
    lt.save(detector.fit(tiles(4)).partial_fit(frames[:1]), folder / "anomaly_detector.safetensors")
    np.savez_compressed(folder / "outputs_of_defects.npz", frames=frames, maps=detector.anomaly_maps(frames))
