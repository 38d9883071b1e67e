"""`lasc anomaly`: learn what good images look like, and find the places in others that differ."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.bad_files import Answering, readable, readable_rows
from lasc_torch.cli.failures import without_tracebacks
from lasc_torch.cli.files import load_model
from lasc_torch.cli.options import given, whole_numbers
from lasc_torch.cli.output import Row, print_facts, print_json, print_rows, print_table, say, shows_progress
from lasc_torch.cli.overwriting import check_outputs

if TYPE_CHECKING:
    from lasc_torch.reports.defects import Findings
    from lasc_torch.tasks.defects.inspection import Inspection

app = typer.Typer(no_args_is_help=True, help="Find defects, having seen only good images.")

_NETWORK = "Features"

Model = Annotated[Path, Argument(help="A file that `lasc anomaly fit` wrote.")]
Output = Annotated[Path, Option("--output", "-o", help="The model file to write.")]
LabelledFolder = Annotated[
    Path,
    Argument(help="As in MVTec AD: it holds test/good or test/OK, test/KIND and perhaps ground_truth/KIND."),
]
Good = Annotated[list[Path], Argument(help="Images without defects, or folders of them.")]
AllGood = Annotated[
    bool, Option("--all-good", help="All images are good, whatever their folders are called.")
]
FalseAlarmRate = Annotated[
    float | None, Option(help="The share of good images that may be flagged.", show_default="0.05")
]


@app.command()
@without_tracebacks
def fit(
    good: Good,
    output: Output,
    preset: Annotated[
        Literal["quick", "thorough"], Option(help="`thorough` adds DINOv2, and finds more in far more time.")
    ] = "quick",
    full_resolution: Annotated[
        bool | None,
        Option(help="Inspect every pixel, in overlapping tiles.", show_default="for large or long images"),
    ] = None,
    region: Annotated[
        Path | None,
        Option(metavar="MASK", help="An image that is black where frames are not to be inspected."),
    ] = None,
    false_alarm_rate: FalseAlarmRate = None,
    distinct_parts: Annotated[
        bool, Option("--distinct-parts", help="Each image shows another part, however alike they are.")
    ] = False,
    all_good: AllGood = False,
    backbone: Annotated[
        str | None, Option(help="The network.", show_default="resnet18.a1_in1k", rich_help_panel=_NETWORK)
    ] = None,
    layer: Annotated[
        str | None,
        Option(help="Its layer, or several.", show_default="layer1,layer2,layer3", rich_help_panel=_NETWORK),
    ] = None,
    image_sizes: Annotated[
        str | None,
        Option(
            help="The size that it sees, and that of a tile.", show_default="256", rich_help_panel=_NETWORK
        ),
    ] = None,
    max_size: options.MaxSize = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    seed: options.Seed = 0,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Learn from good images, and set the threshold on those that the dictionary has not seen."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.tasks.defects.defaults import defect_features
    from lasc_torch.tasks.defects.folders import good_images

    paths = find_images(good) if all_good else good_images(good)
    if region:
        paths = [path for path in paths if path.resolve() != region.resolve()]
    check_outputs(model=output, inputs=[region, *paths])
    layers = None if layer is None else options.names_in(layer)
    sizes = whole_numbers("--image-sizes", image_sizes)
    network = given(model=backbone, layer=layers, sizes=sizes)
    detector = lt.AnomalyDetector(
        defect_features(**network) if network else None,
        preset=preset,
        full_resolution=full_resolution,
        region=region,
        distinct_parts=distinct_parts,
        device=device,
        random_state=seed,
        progress=shows_progress(),
        **given(false_alarm_rate=false_alarm_rate, precision=precision),
        **options.image_keywords(max_size, value_range, bands),
    )
    paths = readable(paths, skip_unreadable, detector)
    lt.save(detector.fit(paths), output)
    sizes_chosen = {
        "full_resolution": detector.full_resolution_,
        "subspaces": detector.encoder_.n_subspaces,
        "subspace_dim": detector.encoder_.subspace_dim,
    }
    print_facts({"images": len(paths)} | sizes_chosen | _threshold_facts(detector, paths, output), as_json)


@app.command()
@without_tracebacks
def add(
    model: Model,
    good: Good,
    output: Output,
    all_good: AllGood = False,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Take more good images in, such as false alarms. The earlier ones are not needed."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.tasks.defects.folders import good_images

    paths = find_images(good) if all_good else good_images(good)
    check_outputs(model=output, inputs=[model, *paths])
    detector = _load(model, device)
    paths = readable(paths, skip_unreadable, detector)
    lt.save(detector.partial_fit(paths), output)
    print_facts({"images": len(paths)} | _threshold_facts(detector, paths, output), as_json)


@app.command()
@without_tracebacks
def score(
    model: Model,
    images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    min_area: Annotated[
        int,
        Option(min=0, metavar="PIXELS", help="Pass over smaller defects; an image with only such is good."),
    ] = 0,
    overlays: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write each image with its heat map and its boxes.")
    ] = None,
    report: options.Report = None,
    csv: options.Csv = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Print each image's path, score and verdict. Above 1 it has defects; JSON and CSV list their boxes."""
    from lasc_torch.data.folders import find_images
    from lasc_torch.reports.defects import write_overlays, write_report
    from lasc_torch.reports.spreadsheets import write_csv
    from lasc_torch.tasks.defects.inspection import EXCHANGED

    paths = find_images(images)
    check_outputs(csv=csv, report=report, inputs=[model, *paths])
    detector = _load(model, device)
    detector.set_params(**options.image_keywords(None, value_range, bands))
    if overlays:
        _prepare_overlays(overlays, images, paths)
    with Answering(paths, skip_unreadable, detector) as inputs:
        findings = inputs.answer(lambda kept: _find(detector, kept, min_area))
        if csv:
            write_csv(csv, inputs.marked(_rows(findings, _in_cells), paths))
        print_rows(inputs.marked(_rows(findings, _in_full if as_json else None), paths), as_json)
        if n_exchanged := sum(found.reason == EXCHANGED for found in findings.inspections):
            say(f"Of the defective images, {n_exchanged:,} would pass with red and blue exchanged")
        if overlays:
            write_overlays(findings, overlays)
        if report:
            write_report(report, findings)


@app.command()
@without_tracebacks
def evaluate(
    model: Model,
    folder: LabelledFolder,
    report: options.Report = None,
    csv: options.Csv = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Print the image AUROC, the false alarms and misses and, with masks, the pixel AUROC and AUPRO."""
    from lasc_torch.reports.defects import write_report
    from lasc_torch.reports.spreadsheets import write_csv
    from lasc_torch.tasks.defects.evaluation import LabelledImages, pixel_curves, summarize, unseen_rows
    from lasc_torch.tasks.defects.masks import require_usable

    truth = LabelledImages.find(folder)
    masks = [mask for some in truth.masks.values() for mask in some]
    check_outputs(csv=csv, report=report, inputs=[model, *truth.paths, *masks])
    detector = _load(model, device)
    detector.set_params(**options.image_keywords(None, value_range, bands))
    paths = truth.paths
    fingerprints: list[Any] = []

    def find(kept: list[Path]) -> "Findings":
        fingerprints.clear()
        findings = _find(detector, kept, fingerprints=fingerprints)
        require_usable(kept, truth.masks, findings.sizes)
        return findings

    with Answering(paths, skip_unreadable, detector) as inputs:
        findings = inputs.answer(find)
        truth = truth.select(inputs.rows)
        if csv:
            rows = [row | {"label": kind} for row, kind in zip(_rows(findings), truth.kinds, strict=True)]
            write_csv(csv, inputs.marked(rows, paths))
        unseen = unseen_rows(fingerprints, detector.fingerprints_, truth)
        if not unseen:
            raise ValueError(
                f"the model was fitted on all images in {folder}; give some that it has not seen"
            )
        if others := sorted(set(truth.paths) - {truth.paths[row] for row in unseen}):
            say(f"Not counted, as copies or as training images: {len(others):,}, such as {others[0]}")
        truth, findings = truth.select(unseen), findings.select(unseen)
        maps = [found.heat for found in findings.inspections]
        curves = pixel_curves(truth, maps, findings.sizes) if truth.masks else None
        figures = summarize(truth, findings.scores, curves, findings.has_verdicts)
        if report:
            write_report(report, findings, truth, figures)
        if as_json:
            print_json(figures)
            return
        kinds = figures.pop("kinds")
        print_facts(figures, as_json=False)
        print_table(list(kinds[0]), [list(kind.values()) for kind in kinds])


@app.command()
@without_tracebacks
def calibrate(
    model: Model,
    folder: Annotated[
        Path, Argument(help="It holds a folder `good` or `OK`, and perhaps one for each kind of defect.")
    ],
    output: Output,
    false_alarm_rate: Annotated[
        float | None, Option(help="Set it for this rate on the good images, whatever the defects score.")
    ] = None,
    skip_unreadable: options.SkipUnreadable = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    as_json: options.Json = False,
) -> None:
    """Set the threshold again, from labelled images, best those that the model was not fitted on."""
    from lasc_torch.tasks.defects.evaluation import LabelledImages

    examples = LabelledImages.find(folder, with_masks=False)
    check_outputs(model=output, inputs=[model, *examples.paths])
    detector = _load(model, device)
    if false_alarm_rate is not None:
        detector.set_params(false_alarm_rate=false_alarm_rate)
        examples = examples.select((~examples.is_defective).nonzero()[0].tolist())
    examples = examples.select(readable_rows(examples.paths, skip_unreadable, detector))
    detector.calibrate(examples.paths, [-1 if is_defective else 1 for is_defective in examples.is_defective])
    lt.save(detector, output)
    print_facts({"images": len(examples.paths)} | _threshold_facts(detector, examples.paths, output), as_json)


def _load(model: Path, device: str | None) -> "lt.AnomalyDetector":
    return load_model(model, lt.AnomalyDetector, "lasc anomaly fit", device)


def _find(
    detector: "lt.AnomalyDetector",
    paths: Sequence[Path],
    min_area: int = 0,
    fingerprints: list[Any] | None = None,
) -> "Findings":
    from lasc_torch.reports.defects import Findings

    return Findings(detector, paths, detector._inspector(paths, fingerprints).inspections(min_area, False))


def _rows(findings: "Findings", more: Callable[["Inspection"], Row] | None = None) -> list[dict[str, Any]]:
    verdicts = {False: "good", True: "defect", None: math.nan}
    return [
        {
            "path": path,
            "score": found.score,
            "verdict": verdicts[found.defective],
            **(more(found) if more else {}),
        }
        for path, found in zip(findings.paths, findings.inspections, strict=True)
    ]


def _in_full(found: "Inspection") -> Row:
    return {"defects": [defect._asdict() for defect in found.defects], "reason": found.reason}


def _in_cells(found: "Inspection") -> Row:
    return {
        "defects": len(found.defects),
        "boxes": json.dumps([defect.box for defect in found.defects]),
        "areas": json.dumps([defect.area for defect in found.defects]),
        "reason": found.reason,
    }


def _threshold_facts(detector: "lt.AnomalyDetector", paths: Sequence[Path], output: Path) -> dict[str, Any]:
    return {
        "set_aside": [str(paths[place]) for place in detector.set_aside_],
        "threshold": detector.threshold_,
        "false_alarm_rate": detector.false_alarm_rate_,
        "saved": output,
    }


def _prepare_overlays(folder: Path, arguments: Sequence[Path], paths: Sequence[Path]) -> None:
    from lasc_torch._support.files import require_outside, require_writable
    from lasc_torch.reports.defects import overlay_files

    require_outside(folder, filter(Path.is_dir, arguments))
    files = overlay_files(paths, folder)
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / files[0].name)
    inputs = {path.resolve() for path in paths}
    for file in files:
        if file.resolve() in inputs:
            raise FileExistsError(f"cannot write {file}: it is one of the inputs; choose another folder")
