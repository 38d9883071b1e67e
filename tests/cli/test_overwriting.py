import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import lasc_torch as lt
from lasc_torch._support.files import require_outside
from lasc_torch.cli.overwriting import check_outputs


def test_an_output_replaces_only_its_own_kind(tmp_path):
    lt.save(lt.DenseSIFT(), tmp_path / "model")
    np.save(tmp_path / "codes.npy", np.zeros(3))
    Image.new("L", (4, 4)).save(tmp_path / "picture.png")
    (tmp_path / "csv.csv").write_text("path,label\n")
    (tmp_path / "report.html").write_text("<!DOCTYPE html>\n<p>a, b")
    safetensors.numpy.save_file({"weight": np.zeros(3)}, tmp_path / "weights.safetensors")
    (tmp_path / "settings.json").write_text('{"a": 1, "b": 2}')
    (tmp_path / "script.py").write_text("import os\nprint(1, 2)\n")
    for path in tmp_path.iterdir():
        for kind in ("model", "codes", "csv", "report", "onnx"):
            if kind == path.stem:
                check_outputs(inputs=[], **{kind: path})
            else:
                with pytest.raises(FileExistsError, match="other than"):
                    check_outputs(inputs=[], **{kind: path})
    (tmp_path / "empty").touch()
    check_outputs(inputs=[], model=tmp_path / "empty")


def test_an_output_replaces_no_input_by_any_name(tmp_path):
    (labels := tmp_path / "labels.csv").write_text("path,label\n")
    (tmp_path / "soft.csv").symlink_to(labels)
    (tmp_path / "hard.csv").hardlink_to(labels)
    for path in tmp_path.iterdir():
        with pytest.raises(FileExistsError, match="one of the inputs"):
            check_outputs(inputs=[tmp_path / "absent.png", labels], csv=path)


def test_an_output_does_not_become_data(tmp_path):
    (tmp_path / "cat").mkdir()
    (bag := tmp_path / "cat/1.npy").touch()
    with pytest.raises(ValueError, match=r"codes\.npy"):
        check_outputs(inputs=[tmp_path, bag], codes=tmp_path / "cat/codes.npy")
    with pytest.raises(ValueError, match="quick"):
        require_outside(tmp_path / "cat/../runs/quick", [tmp_path])
    check_outputs(inputs=[tmp_path, bag], model=tmp_path / "model.safetensors")
    require_outside(tmp_path / ".runs/quick", [tmp_path])
    require_outside(tmp_path / "cats", [tmp_path / "cat"])
