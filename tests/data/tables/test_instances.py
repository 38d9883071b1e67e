import numpy as np
import pandas as pd
import pytest

from lasc_torch.data.inputs import read_labelled
from lasc_torch.data.tables.instances import is_instance_table, read_instance_table
from lasc_torch.data.tables.roles import Columns

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(3).astype(np.float32)
BAGS = np.array([7, 7, 3, 7, 3, 9, 9, 9, 4, 4, 3, 4])
FRAME = pd.DataFrame({"label": np.int64(BAGS > 5), "bag": BAGS} | dict(zip("abc", VALUES.T, strict=True)))


@pytest.fixture
def read(tmp_path):
    def read(frame, header=True, ending="", **options):
        (tmp_path / "long.csv").write_text(frame.to_csv(index=False, header=header) + ending)
        assert is_instance_table(tmp_path / "long.csv")
        columns = Columns(**options)
        return read_instance_table(tmp_path / "long.csv", columns) or read_labelled(
            tmp_path / "long.csv", columns
        )

    return read


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (FRAME, {}),
        (FRAME, {"header": False}),
        (FRAME, {"header": False, "ending": ",,,,\n"}),
        (FRAME, {"header": False, "bag": 2}),
        (FRAME[["bag", "label", *"abc"]], {"header": False}),
        (FRAME[[*"abc", "bag", "label"]], {"header": False, "bag": "4", "label": "5"}),
        (
            FRAME.assign(note="x"),
            {"header": ["y", "slide", *"abcd"], "bag": "slide", "label": "y", "ids": ["d"]},
        ),
    ],
)
def test_rows_are_gathered_into_bags(frame, options, read):
    table = read(frame, **options)
    assert (table.names, table.labels, table.groups) == (["7", "3", "9", "4"], ["1", "0", "1", "0"], None)
    for name, bag in zip(table.names, table.inputs, strict=True):
        assert np.array_equal(bag, VALUES[int(name) == BAGS])


def test_groups_and_bags_named_after_files(read):
    table = read(FRAME.assign(bag=[f"{bag}.png" for bag in BAGS], group=BAGS % 2).drop(columns="label"))
    assert (table.labels, table.groups, table.inputs[0].shape) == (None, ["1", "1", "1", "0"], (3, 3))


@pytest.mark.parametrize(
    ("frame", "header", "message"),
    [
        (FRAME.assign(label=np.arange(12) % 2), True, "'7' has two labels, '0' in row 1 and '1' in row 2"),
        (FRAME.assign(label=np.arange(12) % 2), False, "--bag-column"),
        (FRAME.assign(bag=np.arange(12)), False, "--bag-column"),
        (FRAME.rename(columns={"bag": "slide"}), True, "--bag-column"),
    ],
)
def test_faults_are_named(frame, header, message, read):
    with pytest.raises(ValueError, match=message):
        read(frame, header)


@pytest.mark.parametrize(
    ("name", "sizes"), [("musk1", (92, 47, 476, 166)), ("elephant", (200, 100, 1391, 230))]
)
def test_the_published_sizes_of_real_sets(name, sizes, data):
    table = read_instance_table(data / "bags" / f"{name}.csv", Columns())
    assert (len(table.inputs), table.labels.count("1"), *np.concatenate(table.inputs).shape) == sizes
