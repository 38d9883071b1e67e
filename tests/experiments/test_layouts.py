import numpy as np
import pytest

from lasc_torch.experiments.config import Data
from lasc_torch.experiments.layouts import read_dataset
from lasc_torch.experiments.protocols import splits


@pytest.mark.parametrize("level", ["voc2007", "voc2007/VOCdevkit", "voc2007/VOCdevkit/VOC2007"])
def test_voc(data, level):
    [(train, test)] = read_dataset(data / level, "voc2007").partitions
    assert (train.labels.shape, test.labels.shape) == ((5011, 20), (4952, 20))
    assert [(part.labels[:, 0] == 1).sum() for part in (train, test)] == [238, 204]
    assert (test.labels == 0).any()
    assert test.paths[0].is_file()


def test_mit67(data):
    dataset = read_dataset(data / "mit67", "mit67")
    [(train, test)] = dataset.partitions
    assert (len(dataset.classes), len(train.paths), len(test.paths)) == (67, 5360, 1340)
    assert any(" " in path.name for path in train.paths)


@pytest.mark.slow
def test_sun397(data):
    dataset = read_dataset(data / "sun397", "sun397")
    first, second = splits(dataset, Data(train_per_class=[5], repeats=2), 0)
    assert np.bincount(first.train.labels).tolist() == [5] * 397
    assert np.bincount(second.test.labels).tolist() == [50] * 397
    assert first.train.paths[0] == data / "sun397/SUN397/a/abbey/sun_aqswjsnjlrfzzhiz.jpg"
    assert first.train.paths != second.train.paths
    with pytest.raises(FileNotFoundError, match=r"10 partitions .* Partitions\.zip"):
        list(splits(dataset, Data(repeats=10), 0))


def test_caltech_s_quirks_and_protocol(tmp_path):
    root = tmp_path / "256_ObjectCategories"
    for name in ("056.dog", "198.spider", "257.clutter"):
        (root / name / "greg/vision309").mkdir(parents=True)
        for file in ("RENAME2", *(f"{i}.jpg" for i in range(10))):
            (root / name / file).touch()
    dataset = read_dataset(tmp_path, "caltech256")
    assert dataset.classes == ["056.dog", "198.spider"]
    first, second = splits(dataset, Data(train_per_class=[3], repeats=2), 0)
    assert (len(first.train.paths), len({*first.train.paths, *first.test.paths})) == (6, 20)
    assert first.train.paths != second.train.paths
    with pytest.raises(ValueError, match=r"'056\.dog' has 10 images"):
        list(splits(dataset, Data(train_per_class=[10]), 0))

    def images(part, validation):
        protocol = Data(train_per_class=[2], repeats=4, reserve=5, validation=validation)
        return {path for split in splits(dataset, protocol, 3) for path in getattr(split, part).paths}

    assert not (images("train", True) | images("test", True)) & images("test", False)


def test_what_is_missing_is_said_with_its_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"neither this benchmark .*VOCtrainval"):
        read_dataset(tmp_path, "voc2007")
    (tmp_path / "Images").mkdir()
    with pytest.raises(FileNotFoundError, match=r"no .*TrainImages\.txt; unpack indoorCVPR"):
        read_dataset(tmp_path, "mit67")
