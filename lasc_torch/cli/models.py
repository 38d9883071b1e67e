"""Commands that fit a model or use one."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import lasc_torch as lt
from lasc_torch.cli.options import DeviceName, Json, SkipUnreadable
from lasc_torch.cli.options import whole_numbers as numbers
from lasc_torch.cli.output import print_facts, printable, say

Model = Annotated[Path, Argument(help="A file that `lasc fit` wrote.")]
Images = Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders to search.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="Holds a folder for each class.")]


def _encoder_option(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Encoder", show_default=False)


def _feature_option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Features", show_default=False)


def _readable(skip: bool, paths: list[Path], labels: Any = None) -> tuple[list[Path], Any]:
    faults = lt.find_unreadable(paths) if skip else {}
    for fault in faults.values():
        say(f"Skipped: {fault}")
    kept = [i for i in range(len(paths)) if i not in faults]
    return [paths[i] for i in kept], labels and [labels[i] for i in kept]


def _load(path: Path, device: str | None) -> "lt.ImageClassifier":
    model = lt.load(path, device)
    if not isinstance(model, lt.ImageClassifier):
        raise ValueError(f"{path} holds a {type(model).__name__}; give a model that `lasc fit` wrote")
    model.progress = sys.stderr.isatty()
    return model


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _levels(text: str) -> list[list[int]]:
    return [
        numbers("a pyramid level, such as 3x1,", level.lower().replace("x", ",")) for level in text.split(",")
    ]


def fit(
    folder: Folder,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Fit the dictionary alone, on all images below DIR.")
    ] = False,
    dictionary: Annotated[
        Path | None, Option(help="Take features and dictionary from this model, and fit only the SVM.")
    ] = None,
    encoder: Annotated[
        str | None,
        _encoder_option("lasc (default), fisher, vlad, llc, super-vector, sparse-coding or bag-of-words."),
    ] = None,
    size: Annotated[
        int | None, _encoder_option("The dictionary's size, M.", "--size", "--n-subspaces")
    ] = None,
    subspace_dim: Annotated[int | None, _encoder_option("LASC's p.")] = None,
    k: Annotated[int | None, _encoder_option("Dictionary entries for each descriptor.", "--k", "-k")] = None,
    proximity: Annotated[str | None, _encoder_option("center, likelihood or residual.")] = None,
    weighting: Annotated[str | None, _encoder_option("posterior or ridge.")] = None,
    whiten: Annotated[bool | None, _encoder_option("Whiten the first order.", "--whiten/--no-whiten")] = None,
    orders: Annotated[str | None, _encoder_option("1, 2 or 1,2.")] = None,
    pyramid: Annotated[
        str | None, _encoder_option("Rows by columns of each level, as in 1x1,3x1,2x2.")
    ] = None,
    power: Annotated[float | None, _encoder_option("The signed power.")] = None,
    block_norm: Annotated[float | None, _encoder_option("0 for no block normalisation, 1 for full.")] = None,
    precision: Annotated[str | None, _encoder_option("On a GPU: float32, tf32 or bfloat16.")] = None,
    max_samples: Annotated[
        int | None, _encoder_option("The most descriptors to fit the dictionary on.")
    ] = None,
    stride: Annotated[int | None, _feature_option("Pixels between SIFT descriptors (default 4).")] = None,
    bin_sizes: Annotated[str | None, _feature_option("SIFT's scales (default 4,6,8,10,12).")] = None,
    backbone: Annotated[
        str | None, _feature_option("A network in place of SIFT, such as resnet18.a1_in1k.")
    ] = None,
    layer: Annotated[str | None, _feature_option("The network's layer.")] = None,
    image_sizes: Annotated[
        str | None, _feature_option("The sizes that the network sees, as in 256,384.")
    ] = None,
    max_size: Annotated[int, Option(help="Scale images down to this longer side.")] = 640,
    cost: Annotated[
        float | None, Option("--C", "-C", help="The SVM's C.", show_default="by cross-validation")
    ] = None,
    seed: Annotated[int, Option(help="Seeds every random choice.")] = 0,
    skip_unreadable: SkipUnreadable = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Fit a classifier on a folder of class folders."""
    from lasc_torch._support.files import require_writable
    from lasc_torch.data.folders import find_images
    from lasc_torch.encoders.presets import build_encoder

    start = time.perf_counter()
    require_writable(output)
    paths, labels = (find_images([folder]), None) if unlabelled else lt.class_folders(folder)
    settings = _given(
        size=size, subspace_dim=subspace_dim, k=k, proximity=proximity, weighting=weighting, whiten=whiten,
        orders=orders and numbers("--orders", orders), pyramid=pyramid and _levels(pyramid), power=power,
        block_norm=block_norm, precision=precision,
    )  # fmt: skip
    sift = _given(stride=stride, bin_sizes=bin_sizes and numbers("--bin-sizes", bin_sizes))
    deep = _given(model=backbone, layer=layer, sizes=image_sizes and numbers("--image-sizes", image_sizes))
    if deep and (sift or not backbone):
        raise ValueError(
            "--layer and --image-sizes go with --backbone, and --stride and --bin-sizes without it"
        )
    if dictionary:
        if encoder or settings or sift or deep:
            raise ValueError("--dictionary brings its own features and encoder; drop their flags")
        earlier = _load(dictionary, device)
        features, coder = earlier.features_, earlier.encoder_
    else:
        features = lt.Backbone(**deep) if deep else lt.DenseSIFT(**sift)
        coder = build_encoder(encoder or "lasc", features.out_features, bool(deep), **settings)
    model = lt.ImageClassifier(
        features, coder, None if cost is None else lt.LinearSVM(cost), max_size=max_size,
        max_samples=max_samples, device=device, random_state=seed, progress=sys.stderr.isatty(),
    )  # fmt: skip
    paths, labels = _readable(skip_unreadable, paths, labels)
    lt.save(model.fit(paths, labels), output)
    facts = {"model": str(output), "images": len(paths), "code_size": coder.out_features}
    if model.classifier_ is not None:
        facts |= {"classes": len(model.classes_), "C": model.classifier_.C_}
    print_facts(facts | {"seconds": round(time.perf_counter() - start, 1)}, as_json)


def predict(
    model: Model,
    images: Images,
    skip_unreadable: SkipUnreadable = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Print each image's path and label."""
    from lasc_torch.data.folders import find_images

    classifier = _load(model, device)
    paths, _ = _readable(skip_unreadable, find_images(images))
    pairs = zip(paths, classifier.predict(paths).tolist(), strict=True)
    if as_json:
        typer.echo(json.dumps([{"path": str(path), "label": label} for path, label in pairs]))
    else:
        typer.echo("\n".join(f"{printable(path)}\t{printable(label)}" for path, label in pairs))


def evaluate(
    model: Model,
    folder: Folder,
    skip_unreadable: SkipUnreadable = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Measure a model's accuracy on a folder of class folders."""
    from lasc_torch.tasks import evaluation

    classifier = _load(model, device)
    paths, labels = _readable(skip_unreadable, *lt.class_folders(folder))
    print_facts(evaluation.evaluate(classifier, paths, labels), as_json)


def encode(
    model: Model,
    images: Images,
    output: Annotated[Path, Option("--output", "-o", help="The .npy file to write.")],
    half: Annotated[bool, Option("--float16", help="Halve the file.")] = False,
    skip_unreadable: SkipUnreadable = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Write the images' codes to CODES.npy, and each row's path to CODES.paths.txt."""
    from lasc_torch._support.files import require_writable
    from lasc_torch.data.code_files import paths_file, write_codes
    from lasc_torch.data.folders import find_images

    require_writable(output)
    if output.suffix != ".npy":
        raise ValueError(f"the output must end in .npy; got {output}")
    encoder = _load(model, device)
    paths, _ = _readable(skip_unreadable, find_images(images))
    n, width = write_codes(output, encoder.transform_batches(paths), paths, half)
    print_facts(
        {"codes": str(output), "paths": str(paths_file(output)), "images": n, "code_size": width}, as_json
    )
