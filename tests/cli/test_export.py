import json
import re
import sys

import numpy as np
import onnxruntime

import lasc_torch as lt
from tests.cli.helpers import facts, refusal
from tests.helpers import close, fitted


def test_the_file_alone_labels_images_as_the_model_does(model, stripes, tmp_path):
    file = tmp_path / "model.onnx"
    result = facts("export", model, "-o", file, "--image-size", "56,64", "--check", stripes / "test/flat")
    assert result["outputs"] == ["scores"]
    assert list(tmp_path.iterdir()) == [file]
    assert not re.search(rb"\w/\w+\.py", file.read_bytes())

    paths = lt.class_folders(stripes / "test")[0][::3]
    images = np.stack([lt.load_image(path).expand(3, -1, -1) for path in paths])
    session = onnxruntime.InferenceSession(file)
    assert session.get_inputs()[0].shape == ["batch", 3, 56, 64]
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    for count in (1, 3):
        (scores,) = session.run(["scores"], {"images": images[:count]})
        close(scores, lt.load(model).decision_function(paths[:count]), 5e-3)
    assert classes[scores.argmax(1)].tolist() == lt.load(model).predict(paths).tolist()


def test_refusals(model, tmp_path, monkeypatch):
    output = ("-o", tmp_path / "model.onnx")
    assert "as in 480,640" in refusal("export", model, *output, "--image-size", "64")
    assert "smaller than a descriptor" in refusal("export", model, *output, "--image-size", "8,8")
    assert "one of the inputs" in refusal("export", model, "-o", model, "--image-size", "64,64")
    lt.save(fitted("lasc"), tmp_path / "encoder")
    assert "takes no images" in refusal("export", tmp_path / "encoder", *output, "--image-size", "64,64")
    monkeypatch.delitem(sys.modules, "lasc_torch.tasks.export.onnx_files")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "extra 'onnx'" in refusal("export", model, *output, "--image-size", "64,64")
    assert not (tmp_path / "model.onnx").exists()
