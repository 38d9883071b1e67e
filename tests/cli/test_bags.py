"""The commands on feature files, and on tables of instances."""

import shutil

import numpy as np
import pytest

import lasc_torch as lt
from tests.cli.helpers import facts, lasc, refusal, write_table
from tests.helpers import close

LABELS = ["sick"] * 12 + ["well"] * 12
QUICK = ("--size", 1, "--subspace-dim", 4, "-k", 1, "--orders", "1,2")


@pytest.fixture(scope="module")
def bags():
    """Columns of unlike scale. A sick bag has two instances that are far from the others."""
    values = np.random.default_rng(0).normal(size=(24, 8, 4))
    values[:12, :2] += 6
    return list((values * [1, 100, 0.01, 1]).astype(np.float32))


@pytest.fixture(scope="module")
def slides(bags, tmp_path_factory):
    """The bags as class folders, as a table of those files, and as a table of instances."""
    root = tmp_path_factory.mktemp("slides")
    files = [f"classes/{label}/{number:02}.npy" for number, label in enumerate(LABELS)]
    for file, bag in zip(files, bags, strict=True):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / file, bag)
    write_table(root / "files.csv", ["path", "label"], zip(files, LABELS, strict=True))
    rows = [(f"s{i}", LABELS[i], f"p{i // 2}", *instance) for i, bag in enumerate(bags) for instance in bag]
    write_table(root / "instances.csv", ["bag", "label", "group", *"abcd"], rows)
    lasc("fit", root / "classes", "-o", root / "model")
    return root


@pytest.mark.parametrize(
    ("source", "column"), [("classes", "path"), ("files.csv", "path"), ("instances.csv", "bag")]
)
def test_every_source_gives_what_python_gives(source, column, bags, slides, tmp_path):
    model = lt.load(slides / "model")
    rows = facts("predict", slides / "model", slides / source, "--probabilities")
    assert list(rows[0]) == [column, "label", "probability"]
    close([row["probability"] for row in rows], model.predict_proba(bags).max(1))
    found = facts("evaluate", slides / "model", slides / source, "--report", tmp_path / "report.html")
    assert (found["bags"], found["accuracy"]) == (24, 1)
    lasc("encode", slides / "model", slides / source, "-o", tmp_path / "codes.npy")
    close(np.load(tmp_path / "codes.npy"), model.transform(bags))
    assert (tmp_path / "codes.paths.txt").read_text().splitlines() == [row[column] for row in rows]


def test_cross_validation_on_a_table_of_instances_with_groups(slides):
    assert facts("fit", slides / "instances.csv", *QUICK, "--cv", 2)["cv_accuracy"] > 0.9
    assert "which is 12" in refusal("fit", slides / "instances.csv", "--cv", 13)


def test_a_dictionary_keeps_its_scales(bags, slides, tmp_path):
    lasc("fit", slides / "classes/sick", "--unlabelled", "-o", tmp_path / "words", *QUICK)
    lasc("fit", slides / "files.csv", "--dictionary", tmp_path / "words", "-o", tmp_path / "model")
    close(lt.load(tmp_path / "model").transform(bags), lt.load(tmp_path / "words").transform(bags))


def test_a_damaged_file_is_named_or_skipped(slides, tmp_path):
    data = shutil.copytree(slides / "classes", tmp_path / "data")
    (data / "sick/00.npy").write_text("?")
    (data / "sick/04.npy").rename(data / "well/04.npy")
    assert "00.npy" in refusal("evaluate", slides / "model", data)
    assert facts("fit", data, "-o", tmp_path / "model", *QUICK, "--skip-unreadable")["bags"] == 23
    found = facts(
        "evaluate", slides / "model", data, "--skip-unreadable", "--report", tmp_path / "report.html"
    )
    assert (found["bags"], [row["path"] for row in found["mistakes"]]) == (23, [str(data / "well/04.npy")])
    assert "well/04.npy" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {model} {slides}/files.csv", "fitted on images"),
        ("predict {slides}/model {images}/flat/0.png", "fitted on bags"),
        ("predict {slides}/model {slides}/classes --bands 0", "drop --bands"),
        ("predict {slides}/model {slides}/files.csv {slides}/instances.csv", "cannot be mixed"),
        ("fit {slides}/files.csv -o {tmp}/m --stride 8 --max-size 99", "drop --stride, --max-size"),
        ("fit {slides}/files.csv -o {tmp}/m --dictionary {model}", "fitted on images"),
        ("fit {slides}/files.csv -o {tmp}/m --id-columns a", "--id-columns has no use"),
        ("encode {slides}/model {slides}/classes -o {slides}/classes/codes.npy", "taken for data"),
    ],
)
def test_mistakes_get_a_message(command, message, model, slides, stripes, tmp_path):
    words = command.format(model=model, slides=slides, images=stripes / "test", tmp=tmp_path).split()
    assert message in refusal(*words)
