"""Every public name, on the emulated card and on the CPU: the numbers must be the same."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from torch import nn

import lasc_torch as lt
from lasc_torch.encoders.centered_mean import CenteredMean
from lasc_torch.encoders.extremes import Extremes
from tests.helpers import ENCODERS, PYRAMID, blobs, close, random_bags, small_classifier, small_streams
from tests.tasks.search.pictures import leaves

WITHOUT_TENSORS = {"BackendError", "UnreadableImageError", "class_folders", "find_unreadable", "register"}
CASES = {}
COVERED = set()


def case(*names, label=None):
    """Enter a function of `(device, stripes, folder)`, which uses these public names and yields results."""

    def enter(function):
        CASES[label or "-".join(names)] = function
        COVERED.update(names)
        return function

    return enter


def _reloaded(model, folder, device, backbone=None):
    lt.save(model, folder / "model")
    return lt.load(folder / "model", device=device, backbone=backbone)


def _images(stripes, part, step=1):
    paths, labels = lt.class_folders(stripes / part)
    return paths[::step], labels[::step]


def _backbone():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Tanh(), nn.Conv2d(8, 12, 3, 1, 1))
    return lt.Backbone(network, "3", sizes=(32,))


def _encoder(name, backend, device, stripes, folder):
    blank = ENCODERS[name](8, pyramid=PYRAMID, backend=backend).to(device)
    encoder = blank.fit(blobs(300, 8).to(device), kmeans="torch")
    bags = random_bags([40, 0, 9], 8).to(device)
    yield encoder(bags)
    yield encoder(torch.stack([bags[0][:9], bags[2]]), bags.xy[:18, 0].view(2, 9) > 0.3, bags.xy[:9])
    yield _reloaded(encoder, folder, device)(bags)


for name, build in ENCODERS.items():
    case("Encoder", "save", "load", type(build(8)).__name__, label=name)(partial(_encoder, name, "auto"))
case(label="lasc in torch")(partial(_encoder, "residual", "torch"))


@case("Bags")
def _bags(device, stripes, folder):
    bags = random_bags([4, 0, 3], 8).to(device)
    yield bags.offsets
    yield bags[[2, 0]].xy
    yield lt.Bags.cat([bags, bags[1:]]).map(torch.tanh).values


@case("replace_pooling")
def _replace_pooling(device, stripes, folder):
    torch.manual_seed(0)
    stages = nn.Conv2d(3, 8, 4, 4), nn.Tanh(), nn.Conv2d(8, 8, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    images = torch.rand(4, 3, 32, 32)
    model = lt.replace_pooling(nn.Sequential(*stages, nn.Linear(8, 3)).to(device), images)
    yield model(images.to(device))
    yield model.lasc.encoder.dictionary.centers
    yield model.lasc.scale


@case("kmeans")
def _kmeans(device, stripes, folder):
    yield lt.kmeans(blobs(400, 8).to(device), 5, backend="torch").centers


@case("DenseSIFT", "Features", "load_image")
def _dense_sift(device, stripes, folder):
    images = [lt.load_image(path).to(device) for path in _images(stripes, "test", 5)[0]]
    for settings in ({}, {"backend": "torch"}, {"backend": "kornia"}, {"descriptor": "kornia"}):
        sift = lt.DenseSIFT((4,), 8, transform="plain", **settings)
        yield sift(images).values
        yield sift.sample(images, 5, torch.Generator().manual_seed(0))
    yield lt.load_image(images[0], 32).to(device) / 255


@case("Backbone")
def _deep_features(device, stripes, folder):
    bags = _backbone().to(device)([torch.ones(3, 40, 50, device=device), torch.eye(30, device=device)[None]])
    yield bags.values
    yield bags.xy


def _iris(device):
    features, labels = load_iris(return_X_y=True)
    return torch.tensor(features[::3], dtype=torch.float32).to(device), torch.tensor(labels[::3]).to(device)


def _reducer(build, device, stripes, folder):
    features, labels = _iris(device)
    reducer = build(device=device)
    yield reducer.fit_transform(features, labels)
    yield _reloaded(reducer, folder, device).transform(features[:5])
    yield torch.from_numpy(reducer.transform(features.cpu().numpy())).to(device)


REDUCERS = [
    partial(lt.PCA, 2, whiten=True),
    partial(lt.LDA, shrinkage="auto"),
    partial(lt.MDS, 2),
    partial(lt.TSNE, perplexity=5, max_iter=2),
    partial(lt.VarianceThreshold, 0.3),
    partial(lt.GeneticSelector, 4, 2),
]
for build in REDUCERS:
    case(build.func.__name__)(partial(_reducer, build))


@case("LinearSVM")
def _svm(device, stripes, folder):
    features, labels = _iris(device)
    wide = torch.cat([features / 5, blobs(50, 80).to(device) / 20], 1)
    for rows in (features / 5, wide):
        svm = lt.LinearSVM(C=(0.1, 1), device=device).fit(rows, labels)
        yield svm.decision_function(rows)
        yield _reloaded(svm, folder, device).predict(rows)


def _labelled_bags():
    labels = np.arange(12) % 2
    return [blobs(20 + seed, 8, seed).numpy() + label for seed, label in enumerate(labels)], labels


@case("BagEncoder")
def _bag_encoder(device, stripes, folder):
    bags, _ = _labelled_bags()
    yield lt.BagEncoder(lt.LASC(8, 3, 2), device=device).fit(bags).transform(bags)


@case("BagClassifier")
def _bag_classifier(device, stripes, folder):
    bags, labels = _labelled_bags()
    model = lt.BagClassifier(lt.LASC(8, 3, 2), lt.LinearSVM(C=(1, 10)), device=device).fit(bags, labels)
    yield _reloaded(model, folder, device).predict_proba(bags)
    yield model.attributions(bags[0])


@case("BagRegressor")
def _bag_regressor(device, stripes, folder):
    bags, labels = _labelled_bags()
    model = lt.BagRegressor(device=device).fit(bags, labels, groups=np.arange(12) // 2)
    yield _reloaded(model, folder, device).predict(bags)
    yield model.attributions(bags[0])


@case(label="the candidates for bags")
def _bag_candidates(device, stripes, folder):
    bags, labels = _labelled_bags()
    for encoder in (Extremes(8, 3, 2), CenteredMean(8, whiten=True)):
        model = lt.BagClassifier(encoder, device=device).fit(bags[:5] + bags[6::2], [*labels[:5], 0, 0, 0])
        yield _reloaded(model, folder, device).decision_function(bags)
        yield model.attributions(bags[0])


@case("ImageClassifier")
def _image_classifier(device, stripes, folder):
    model = small_classifier(classifier=lt.LinearSVM(C=(1, 10)), reducer=lt.PCA(3), device=device)
    model.fit(*_images(stripes, "train", 2))
    paths, _ = _images(stripes, "test", 4)
    yield _reloaded(model, folder, device).predict_proba(paths)
    yield model.attributions(paths[0])
    yield model.to_module().to(device)(lt.load_image(paths[0])[None].expand(1, 3, -1, -1).to(device))


@case("DenseColor", "SymmetricLASC", "WithPosition")
def _streams(device, stripes, folder):
    model = small_streams(classifier=lt.LinearSVM(10), device=device)
    paths, labels = _images(stripes, "train")
    model.fit(paths, labels, groups=[path.stem for path in paths])
    paths, _ = _images(stripes, "test", 4)
    yield _reloaded(model, folder, device).decision_function(paths)
    yield model.attributions(paths[0])
    yield model.to_module().to(device)(lt.load_image(paths[0])[None].expand(1, 3, -1, -1).to(device))


@case("Average")
def _deep_preset(device, stripes, folder):
    model = lt.ImageClassifier(_backbone(), classifier=lt.LinearSVM(10), preset="deep", device=device)
    model.fit(*_images(stripes, "train", 2))
    yield list(model.shares_.values())
    yield model.transform(_images(stripes, "test", 4)[0])[:, :12]


@case("AnomalyDetector")
def _anomaly_detector(device, stripes, folder):
    detector = lt.AnomalyDetector(_backbone(), lt.LASC(12, 3, 2), false_alarm_rate=0.2, device=device)
    detector.fit(_images(stripes, "train", 2)[0])
    paths, _ = _images(stripes, "test", 4)
    yield detector.decision_function(paths)
    yield from detector.anomaly_maps(paths)
    detector.set_params(full_resolution=True, region=np.tri(64), encoder=None)
    detector = _reloaded(detector.fit(_images(stripes, "train", 2)[0]), folder, device, _backbone().model)
    yield detector.partial_fit(_images(stripes, "test", 2)[0]).inspect(_images(stripes, "test")[0][1]).heat


@case("ImageIndex")
def _image_index(device, stripes, folder):
    index = lt.ImageIndex(lt.DenseSIFT((4,)), lt.LASC(128, 4, 4), device=device)
    index.fit(_images(stripes, "train", 3)[0])
    queries, _ = _images(stripes, "test", 4)
    yield _reloaded(index.add(queries[:1]), folder, device).search(queries, k=2, rerank=0)[0]
    yield index.search(queries[:1], k=1)[0]
    yield index.add([leaves(0, 96), leaves(0, 96).rotate(90)]).duplicates(0.95)[1]


@pytest.mark.parametrize("label", CASES)
def test_the_card_gives_what_the_cpu_gives(label, card, stripes, tmp_path_factory):
    with card.counting() as counts:
        found = list(CASES[label]("cuda", stripes, tmp_path_factory.mktemp("card")))
    expected = list(CASES[label]("cpu", stripes, tmp_path_factory.mktemp("cpu")))
    assert counts.operators
    for ours, theirs in zip(found, expected, strict=True):
        assert not torch.is_tensor(ours) or ours.is_cuda
        close(ours, theirs, 2e-2)


def test_every_public_name_has_a_case():
    assert set(lt.__all__) - WITHOUT_TENSORS <= COVERED
