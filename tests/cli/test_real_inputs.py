"""Users' own kinds of file, through several commands: the right result, or a message with the remedy."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import lasc_torch as lt
from tests.cli.helpers import SMALL, facts, lasc, refusal
from tests.helpers import close

QUICK_STUDY = ("--methods=pca", "--sizes=2")
SCIENTIFIC = {
    "12 bits": (lambda grey: grey.astype("u2") * 16, "--value-range=0,4080"),
    "CT": (lambda grey: grey.astype("i2") * 8 - 1000, "--value-range=-1000,1040"),
    "near-infrared": (lambda grey: np.dstack([grey, grey, grey, 255 - grey]), "--bands=0,1,2"),
    "13 bands": (lambda grey: np.dstack([0 * grey] * 12 + [grey]), "--bands=12"),
}


def as_tiffs(stripes, folder, convert):
    for path in stripes.rglob("*.png"):
        tiff = folder / path.relative_to(stripes).with_suffix(".tif")
        tiff.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tiff, convert(np.array(Image.open(path))))
    return folder


def probabilities(*arguments):
    return [row["probability"] for row in facts("predict", *arguments, "--probabilities")]


@pytest.mark.parametrize(("convert", "flag"), SCIENTIFIC.values(), ids=SCIENTIFIC)
def test_scientific_images_name_their_flag_and_the_model_keeps_it(convert, flag, model, stripes, tmp_path):
    data = as_tiffs(stripes, tmp_path / "data", convert)
    assert flag.partition("=")[0] in lasc("predict", model, data / "test", code=None).stderr
    close(probabilities(model, data / "test", flag), probabilities(model, stripes / "test"), 1e-2)

    assert lasc("fit", data / "train", "-o", tmp_path / "model", *SMALL, flag).stderr == ""
    assert facts("evaluate", tmp_path / "model", data / "test", "--skip-unreadable")["accuracy"] == 1


def test_run_takes_the_image_settings_too(stripes, tmp_path):
    data = as_tiffs(stripes, tmp_path / "data", SCIENTIFIC["CT"][0])
    (tmp_path / "small.toml").write_text('[[method]]\nname = "small"\nsize = 4\nsubspace_dim = 8\n')
    command = ("run", tmp_path / "small.toml", "--data", data, "--out", tmp_path / "out")
    assert "--value-range" in refusal(*command)
    assert facts(*command, SCIENTIFIC["CT"][1])["results"][0]["accuracy"] > 0.8


def test_images_with_nothing_to_describe_are_named(model, stripes, tmp_path):
    Image.new("L", (64, 64), 90).save(tmp_path / "blank.png")
    Image.open(stripes / "test/flat/0.png").crop((0, 0, 12, 12)).save(tmp_path / "tiny.png")
    said = lasc("predict", model, tmp_path, stripes / "test/flat", code=1).stderr
    assert "blank.png" in said
    assert "tiny.png" in said
    assert "flat" not in said


def test_fit_and_reduce_take_the_same_folders_for_classes(stripes, tmp_path):
    pets, model = tmp_path / "pets", tmp_path / "model"
    for animal, direction in [("cat", "flat"), ("dog", "upright")]:
        for light, part in [("day", "train"), ("night", "test")]:
            shutil.copytree(stripes / part / direction, pets / animal / light)
    lasc("fit", pets, "-o", model, *SMALL)
    assert lt.load(model).classes_.tolist() == ["cat", "dog"]
    lasc("encode", model, pets, "-o", tmp_path / "codes.npy")
    labels = ("--labels", tmp_path / "codes.paths.txt")
    study = facts("reduce", tmp_path / "codes.npy", *labels, *QUICK_STUDY, "-o", tmp_path / "out")
    assert study["results"][0]["accuracy"] == 1


def test_reduce_learns_nothing_from_ids_or_the_label(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(180, 6)), columns=list("abcdef"))
    table = table.assign(sample=np.arange(180) ** 1.1, kind=np.repeat([0, 1, 2], 60))
    table.drop([3, 70]).to_csv(tmp_path / "noise.csv")
    columns = ("--label-column=kind", "--id-columns=1,sample")
    baseline = facts("reduce", tmp_path / "noise.csv", *columns, *QUICK_STUDY, "-o", tmp_path)["results"][0]
    assert baseline["dimensions"] == 6
    assert baseline["accuracy"] < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "fit {file} -o {tmp}/model",
        "fit {images} --dictionary {file} -o {tmp}/model",
        "predict {model} {file}",
        "evaluate {model} {file}",
        "info {file}",
        "reduce {file} -o {tmp}/out",
        "run {file} --data {images} -o {tmp}/out",
    ],
)
def test_no_input_file_gives_a_traceback(command, model, stripes, tmp_path):
    contents = [b"", b"a,b\n", b'"\n\n', np.random.default_rng(0).bytes(300), model.read_bytes()[:900]]
    for suffix in (".png", ".tif", ".csv", ".npy", ".npz", ".mat", ".h5", ".toml"):
        file = tmp_path / f"input{suffix}"
        for content in contents:
            file.write_bytes(content)
            words = command.format(file=file, tmp=tmp_path, model=model, images=stripes / "train").split()
            assert "Error: " in refusal(*words)
