"""What a release promises, as files: `python -m tests.release.pin FOLDER`, run on that release.

The tests beside this file hold every later commit to what it wrote. The files are never rewritten.
"""

import inspect
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from torch import nn
from typer.testing import CliRunner

import lasc_torch as lt
from lasc_torch.cli.main import app

PYRAMID = ((1, 1), (2, 1))


def encoders():
    return {
        "lasc": lt.LASC(8, 5, 3, pyramid=PYRAMID),
        "likelihood": lt.LASC(8, 5, 3, proximity="likelihood", weighting="ridge", trainable=True),
        "residual": lt.LASC(8, 5, 3, proximity="residual", beta=0.5, shortlist=4, orders=(1,)),
        "fisher": lt.FisherVector(8, 4, pca_dim=5, n_iter=4, pyramid=PYRAMID),
        "plain_fisher": lt.FisherVector(8, 4, n_iter=4),
        "vlad": lt.VLAD(8, 5),
        "netvlad": lt.VLAD(8, 5, assignment="soft", trainable=True),
        "llc": lt.LLC(8, 9, 3, pooling="max", power=1.0),
        "super_vector": lt.SuperVector(8, 5, 2),
        "sparse_coding": lt.SparseCoding(8, 12, n_iter=3),
        "bag_of_words": lt.BagOfWords(8, 9, pyramid=PYRAMID),
    }


def small_network():
    return nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 6, 3, 2))


def as_bags(inputs):
    return lt.Bags(torch.tensor(inputs["descriptors"]), [0, 70, 70, 200], torch.tensor(inputs["xy"]))


def outputs(model, inputs):
    """What `model` computes from the pinned inputs, by name."""
    pixels = torch.tensor(inputs["pixels"])
    if isinstance(model, lt.Encoder):
        return {"codes": model(as_bags(inputs)).detach(), "sums": model.pool(as_bags(inputs)).detach()}
    if isinstance(model, lt.DenseSIFT | lt.Backbone):
        return {"values": model(pixels[:2]).values, "xy": model(pixels[:2]).xy}
    if isinstance(model, lt.BagEncoder):
        return {"codes": model.transform(np.split(inputs["descriptors"], 4))}
    if isinstance(model, lt.ImageClassifier):
        return {"codes": model.transform(pixels), "scores": model.decision_function(pixels)}
    if isinstance(model, lt.LinearSVM):
        return {"scores": model.decision_function(inputs["descriptors"][:20])}
    return {"reduced": model.transform(inputs["descriptors"][:20])}


def learnt_attributes(model):
    return sorted(name for name in vars(model) if name.endswith("_") and not name.startswith("_"))


def signature(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Every public function, constructor and method. A property has None for a signature."""
    found = {}
    for name in lt.__all__:
        public = getattr(lt, name)
        is_class = isinstance(public, type)
        found[name] = signature(public.__init__ if is_class else public)
        for owner in public.__mro__ if is_class else ():
            members = vars(owner) if owner.__module__.startswith("lasc_torch") else ()
            for member in members:
                if not member.startswith("_") and not member.startswith("set_"):
                    value = getattr(public, member)
                    found[f"{name}.{member}"] = signature(value) if callable(value) else None
    return found


def flags():
    """Each command's arguments in order, and its options with their defaults."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {
            "arguments": [each.name for each in command.params if each not in options],
            "options": {
                flag: repr(each.default) for each in options for flag in each.opts + each.secondary_opts
            },
        }
    return found


def printed(inputs, folder):
    """The keys of each command's `--json`, and the plain output of `lasc predict`."""
    for number, (image, label) in enumerate(zip(inputs["pixels"], inputs["image_labels"], strict=True)):
        (folder / "images" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / "images" / label / f"{number}.png")
    np.savez(folder / "table.npz", features=inputs["descriptors"], labels=inputs["labels"])
    (folder / "run.toml").write_text('[[method]]\nname = "small"\nsize = 4\nsubspace_dim = 2\n')
    images = folder / "images"
    model = folder / "model.safetensors"
    commands = {
        "fit": [images, "-o", model, "--size=4", "--subspace-dim=2", "--bin-sizes=4"],
        "predict": [model, images],
        "evaluate": [model, images],
        "encode": [model, images, "-o", folder / "codes.npy"],
        "run": [folder / "run.toml", "--data", images, "--out", folder / "run"],
        "reduce": [folder / "table.npz", "--methods=pca", "--sizes=2", "--out", folder / "reduce"],
    }
    found = {}
    for name, arguments in commands.items():
        result = CliRunner().invoke(app, [name, *map(str, arguments), "--json"], catch_exceptions=False)
        facts = json.loads(result.stdout)
        facts = facts[0] if isinstance(facts, list) else facts
        found[name] = sorted(facts)
        if "results" in facts:
            found[f"{name}, a result"] = sorted(facts["results"][0])
    plain = CliRunner().invoke(app, ["predict", str(model), str(images)]).stdout
    found["predict, columns"] = [f"{len(line.split(chr(9)))} columns" for line in plain.splitlines()]
    return found


def _inputs():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    y, x = np.mgrid[:32, :36]
    waves = [np.sin(0.6 * (y if number % 2 else x) + number) for number in range(8)]
    pixels = [128 + 30 * wave + rng.normal(0, 30, (3, 32, 36)) for wave in waves]
    return {
        "descriptors": (rng.normal(size=(3, 8))[labels] + rng.normal(size=(200, 8))).astype(np.float32),
        "labels": np.array(["ash", "birch", "cedar"])[labels],
        "xy": rng.random((200, 2), np.float32),
        "pixels": np.clip(pixels, 0, 255).astype(np.uint8),
        "image_labels": np.array(["upright", "flat"] * 4),
    }


def _models(inputs):
    models = {name: encoder.fit(as_bags(inputs)) for name, encoder in encoders().items()}
    estimators = {
        "svm": lt.LinearSVM((0.1, 1), class_weight={"ash": 2}),
        "variance": lt.VarianceThreshold(n_features=3),
        "genetic": lt.GeneticSelector(4, 2),
        "pca": lt.PCA(3, whiten=True),
        "lda": lt.LDA(shrinkage="auto"),
        "tsne": lt.TSNE(max_iter=60),
        "mds": lt.MDS(max_iter=20),
    }
    for name, estimator in estimators.items():
        models[name] = estimator.fit(inputs["descriptors"][:60], inputs["labels"][:60])
    models["dense_sift"] = lt.DenseSIFT((4, 5), 8, transform="plain")
    models["backbone"] = lt.Backbone(small_network(), sizes=(16, 24))
    models["bag_encoder"] = lt.BagEncoder(lt.VLAD(8, 3)).fit(np.split(inputs["descriptors"], 4))
    classifiers = {
        "image_classifier": lt.ImageClassifier(lt.DenseSIFT((4,)), lt.LASC(128, 3, 2, pyramid=PYRAMID)),
        "deep_classifier": lt.ImageClassifier(models["backbone"], lt.VLAD(6, 3), reducer=lt.PCA(3)),
    }
    for name, classifier in classifiers.items():
        models[name] = classifier.fit(inputs["pixels"], inputs["image_labels"])
    return models


def pin(folder):
    torch.manual_seed(0)
    folder.mkdir()
    inputs = _inputs()
    models = _models(inputs)
    arrays = dict(inputs)
    for name, model in models.items():
        lt.save(model, folder / f"{name}.safetensors")
        arrays |= {f"{name}.{key}": np.asarray(value) for key, value in outputs(model, inputs).items()}
    np.savez_compressed(folder / "arrays.npz", **arrays)
    with tempfile.TemporaryDirectory() as scratch:
        interface = {
            "signatures": signatures(),
            "flags": flags(),
            "printed": printed(inputs, Path(scratch)),
            "state_dict": {
                name: {key: list(tensor.shape) for key, tensor in encoder.state_dict().items()}
                for name, encoder in encoders().items()
            },
            "learnt": {name: learnt_attributes(model) for name, model in models.items()},
        }
    for part, entries in interface.items():
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        (folder / f"{part}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
