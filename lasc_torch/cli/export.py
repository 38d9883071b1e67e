"""`lasc export`: a model as one ONNX file, from pixels to results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.output import print_facts
from lasc_torch.cli.overwriting import check_outputs

_LARGEST_SIDE = 8192


def export(
    model_path: Annotated[
        Path, Argument(metavar="MODEL", help="An image classifier, an anomaly detector or an index.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    image_size: Annotated[str, Option(metavar="H,W", help="The height and width of the file's input.")],
    check: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Also check the file on these images, or folders of them."),
    ] = None,
    int8: Annotated[
        list[Path] | None,
        Option(
            metavar="SAMPLE_IMAGES",
            help="Round the network to 8 bits, for images like these. A folder will do.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as ONNX, and check that onnxruntime gives the model's own results with it."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.data.images.ranges import depth_of
    from lasc_torch.tasks.base import ImageTask
    from lasc_torch.tasks.export.onnx_files import write_onnx

    height, width = _height_and_width(image_size)
    check_images = find_images(check or [])
    int8_images = find_images(int8 or [])
    check_outputs(onnx=output, inputs=[model_path, *check_images, *int8_images])
    model = lt.load(model_path, "cpu")
    if not isinstance(model, ImageTask):
        raise ValueError(
            f"{model_path} holds a saved {type(model).__name__}, which takes no images; give what "
            "`lasc fit`, `lasc anomaly fit` or `lasc index build` wrote for images"
        )
    figures = write_onnx(model, output, (height, width), check_images, int8_images)
    module, _ = model.to_module().for_a_file()
    given = options.given(value_range=model.value_range, bands=model.bands)
    applied = "".join(f", after {name}={value}" for name, value in given.items())
    applied += ", blue first" if module.channel_order == "bgr" else ""
    facts = {
        "file": output,
        "input": f"images, {depth_of(module.input_dtype)} (batch, 3, {height}, {width}){applied}",
        "outputs": list(module.output_names),
    }
    print_facts(facts | (figures if int8_images else {"largest_difference": max(figures.values())}), as_json)


def _height_and_width(text: str) -> tuple[int, int]:
    sides = options.whole_numbers("--image-size", text) or ()
    if len(sides) != 2 or not all(1 <= side <= _LARGEST_SIDE for side in sides):
        raise ValueError(
            f"--image-size must be a height and a width of 1 to {_LARGEST_SIDE}, as in 480,640; got {text!r}"
        )
    return sides[0], sides[1]
