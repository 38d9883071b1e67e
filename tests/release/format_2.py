"""A file of format version 2 for every class: `python -m tests.release.format_2 FOLDER` wrote them, once."""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.pipeline import Pipeline, make_pipeline

import lasc_torch as lt
from tests.release import pin

FORMAT_1 = Path(__file__).parent / "0.1.0"


def outputs(model, inputs):
    """What `model` computes from the pinned inputs, by name."""
    bags = np.split(inputs["descriptors"], 20)
    images = list(inputs["pixels"])
    if isinstance(model, lt.AnomalyDetector):
        return {"scores": model.decision_function(images), "map": model.anomaly_maps(images[:1])[0]}
    if isinstance(model, lt.ImageIndex):
        return {"scores": model.search(images[5:], k=3)[0]}
    if isinstance(model, lt.BagClassifier | Pipeline):
        return {"probabilities": model.predict_proba(bags)}
    if isinstance(model, lt.SymmetricLASC):
        return {"codes": model(lt.WithPosition(lt.DenseSIFT((4,)), 0.75)(torch.tensor(inputs["pixels"])))}
    if isinstance(model, lt.DenseColor | lt.WithPosition):
        return {"values": model(torch.tensor(inputs["pixels"][:1])).values}
    return pin.outputs(model, inputs)


def _models(inputs):
    models = pin._models(inputs)
    bags = np.split(inputs["descriptors"], 20)
    labels = ["even", "odd"] * 10
    images = list(inputs["pixels"])
    steps = make_pipeline(lt.BagEncoder(lt.VLAD(8, 3)), lt.PCA(4), lt.LinearSVM(probability=True))
    return models | {
        "anomaly_detector": lt.AnomalyDetector(models["backbone"], false_alarm_rate=0.2).fit(images[:5]),
        "image_index": lt.ImageIndex(lt.DenseSIFT((4,)), lt.VLAD(128, 2)).fit(images[:5]),
        "bag_classifier": lt.BagClassifier(lt.LASC(8, 3, 2)).fit(bags, labels),
        "pipeline": steps.fit(bags, labels),
    }


def write(folder, models_from, outputs_name):
    torch.manual_seed(0)
    folder.mkdir()
    inputs = dict(np.load(FORMAT_1 / "arrays.npz"))
    arrays = {}
    for name, model in models_from(inputs).items():
        lt.save(model, folder / f"{name}.safetensors")
        arrays |= {f"{name}.{key}": np.asarray(value) for key, value in outputs(model, inputs).items()}
    np.savez_compressed(folder / outputs_name, **arrays)


if __name__ == "__main__":
    write(Path(sys.argv[1]), _models, "outputs.npz")
