import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

from lasc_torch.data.features.feature_files import bag_columns, bag_shape, read_bag
from tests.helpers import close

FEATURES = np.arange(12, dtype=np.float16).reshape(3, 4)
COORDS = np.array([[1000, 512], [1256, 512], [2024, 512]])


def write_arrays(path, **arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".pt":
        torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".npy":
        np.save(path, arrays["features"])
    else:
        safetensors.numpy.save_file(arrays, path)
    return path


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".pt", ".h5"])
@pytest.mark.parametrize("name", ["features", "feats"])
def test_features_and_coords(suffix, name, tmp_path):
    path = write_arrays(tmp_path / f"bag{suffix}", coords=COORDS, **{name: FEATURES})
    bags = read_bag(path)
    assert (bag_shape(path), bags.lengths, bags.values.dtype) == ((3, 4), [3], torch.float32)
    close(bags.values, FEATURES)
    close(bags.xy, [[0, 0.5], [0.25, 0.5], [1, 0.5]])


def test_one_array_in_any_of_its_forms(tmp_path):
    np.save(tmp_path / "columns first.npy", np.asfortranarray(FEATURES.astype(">f8")))
    np.save(tmp_path / "batch.npy", FEATURES[None])
    torch.save(torch.tensor(FEATURES).bfloat16().requires_grad_(), tmp_path / "bfloat.pt")
    torch.save(torch.tensor(FEATURES), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    for path in tmp_path.iterdir():
        assert read_bag(str(path)).xy is None
        close(read_bag(path).values, FEATURES)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".pt", ".h5"])
def test_the_shape_is_read_without_the_numbers(suffix, tmp_path):
    path = write_arrays(tmp_path / f"bag{suffix}", features=np.zeros((4000, 500), np.float32))
    bag_shape(path)
    tracemalloc.start()
    assert bag_shape(path) == (4000, 500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"coords": COORDS}, "only coords"),
        ({"a": FEATURES, "b": FEATURES}, "the arrays a, b; name the features 'features'"),
        ({"features": np.zeros((7, 7, 4))}, r"shape \(7, 7, 4\)"),
        ({"features": FEATURES, "coords": COORDS[:2]}, r"coords have shape \(2, 2\)"),
        ({"features": np.where(FEATURES == 5, np.nan, FEATURES)}, "row 2 holds NaN"),
        ({"features": FEATURES.astype(str)}, "matrix of numbers"),
    ],
)
def test_faults_are_named(arrays, message, tmp_path):
    with pytest.raises(ValueError, match=rf"bag\.npz: .*{message}"):
        read_bag(write_arrays(tmp_path / "bag.npz", **arrays))


@pytest.mark.parametrize("beside", ["label", "coordinates", "attention"])
def test_nested_features_win_over_an_array_beside_them(beside, tmp_path):
    write_arrays(tmp_path / "a.h5", **{beside: COORDS, "slide/features": FEATURES})
    write_arrays(tmp_path / "b.h5", **{beside: COORDS, "features/resnet": FEATURES})
    torch.save(
        {beside: torch.tensor(COORDS), "data": {"features": torch.tensor(FEATURES)}}, tmp_path / "c.pt"
    )
    for path in tmp_path.iterdir():
        close(read_bag(path).values, FEATURES)
    torch.save({beside: torch.tensor(COORDS), "features": list(torch.tensor(FEATURES))}, tmp_path / "d.pt")
    with pytest.raises(ValueError, match=r"d\.pt.*features.*list"):
        read_bag(tmp_path / "d.pt")


def test_a_table_is_a_bag_without_its_ids_and_words(tmp_path):
    frame = pd.DataFrame(FEATURES + 0.5, columns=list("abcd"))
    frame.to_csv(tmp_path / "bare.csv", header=False, index=False)
    frame.assign(tile="a.png", slide_id=4, label=1).to_csv(tmp_path / "full.tsv", sep="\t")
    for name, columns in [("bare.csv", None), ("full.tsv", list("abcd"))]:
        close(read_bag(tmp_path / name).values, FEATURES + 0.5)
        assert bag_columns(tmp_path / name) == columns
    frame.assign(slide_id=[4, 4, 5]).to_csv(tmp_path / "two.csv")
    with pytest.raises(ValueError, match=r"slide_id.*--bag-column"):
        read_bag(tmp_path / "two.csv")


class _Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_loading_runs_no_code(tmp_path):
    payload = _Touches(tmp_path / "touched")
    torch.save({"features": payload}, tmp_path / "bag.pt")
    np.save(tmp_path / "bag.npy", np.array([[payload]]), allow_pickle=True)
    np.savez(tmp_path / "bag.npz", features=np.array([[payload]]))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=r"run code|Object arrays"):
            read_bag(path)
    assert not payload.path.exists()
