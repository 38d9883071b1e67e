"""`lasc fit`."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.bad_files import readable_samples
from lasc_torch.cli.classify.recipe import Recipe
from lasc_torch.cli.options import given, whole_numbers
from lasc_torch.cli.output import print_facts
from lasc_torch.cli.overwriting import check_outputs


def _encoder(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Encoder", show_default=False)


def _features(text: str, default: str | bool = False) -> Any:
    return Option(help=text, rich_help_panel="Features", show_default=default)


def fit(
    folder: options.Labelled,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The model file to write. Needed unless --cv is given.")
    ] = None,
    cv: Annotated[
        int | None, Option(min=2, metavar="N", help="Also measure the model, by fitting all anew in N folds.")
    ] = None,
    regression: Annotated[
        bool, Option("--regression", help="For bags: the labels are numbers to predict, and no classes.")
    ] = False,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Fit the dictionary alone, on everything in DATA.")
    ] = False,
    dictionary: Annotated[
        Path | None,
        Option(help="Take image settings, features and dictionary from this model, and fit only the SVM."),
    ] = None,
    cost: Annotated[
        float | None, Option("--C", "-C", help="The SVM's C.", show_default="by cross-validation")
    ] = None,
    seed: options.Seed = 0,
    preset: Annotated[
        str | None,
        Option(
            help="compact is more accurate and quicker; deep is the most accurate, and downloads a network.",
            show_default="paper",
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        _encoder("lasc (default), fisher, vlad, llc, super-vector, sparse-coding or bag-of-words."),
    ] = None,
    size: Annotated[int | None, _encoder("The dictionary's size, M.", "--size", "--n-subspaces")] = None,
    subspace_dim: Annotated[int | None, _encoder("LASC's p.")] = None,
    k: Annotated[int | None, _encoder("Dictionary entries for each descriptor.", "--k", "-k")] = None,
    proximity: Annotated[
        str | None, _encoder("center, likelihood, residual, or mixture: the most accurate on SIFT.")
    ] = None,
    weighting: Annotated[str | None, _encoder("posterior or ridge.")] = None,
    whiten: Annotated[bool | None, _encoder("Whiten the first order.", "--whiten/--no-whiten")] = None,
    orders: Annotated[str | None, _encoder("1, 2 or 1,2.")] = None,
    pyramid: Annotated[str | None, _encoder("Rows by columns of each level, as in 1x1,3x1,2x2.")] = None,
    power: Annotated[float | None, _encoder("The signed power.")] = None,
    block_norm: Annotated[float | None, _encoder("0 for no block normalisation, 1 for full.")] = None,
    max_samples: Annotated[int | None, _encoder("The most descriptors to fit the dictionary on.")] = None,
    stride: Annotated[int | None, _features("Pixels between SIFT descriptors.", "4")] = None,
    bin_sizes: Annotated[str | None, _features("SIFT's scales.", "4,6,8,10,12")] = None,
    backbone: Annotated[
        str | None, _features("A network in place of SIFT, such as resnet18.a1_in1k.")
    ] = None,
    layer: Annotated[str | None, _features("The network's layer, or several, as in layer2,layer3.")] = None,
    image_sizes: Annotated[str | None, _features("The sizes that the network sees, as in 256,384.")] = None,
    position: Annotated[
        float | None, _features("Append each descriptor's position with this weight, such as 0.5.")
    ] = None,
    max_size: options.MaxSize = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    path_column: options.PathColumn = None,
    bag_column: options.BagColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    id_columns: options.IdColumns = None,
    split: options.Split = None,
    root: options.Root = None,
    exact_labels: options.ExactLabels = False,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
    precision: options.Precision = None,
) -> None:
    """Fit a classifier on images or on bags of features, or a regressor on bags."""
    if output is None and cv is None:
        raise BadParameter("give the model file to write, or --cv to measure only", param_hint="--output")
    if unlabelled and (cv or group_column):
        raise ValueError("--cv and --group-column need labels; drop them, or --unlabelled")
    if regression and (unlabelled or exact_labels or cost is not None):
        raise ValueError("--regression has no classes and no SVM; drop --unlabelled, --exact-labels and -C")
    from lasc_torch.data.inputs import read_inputs, read_labelled
    from lasc_torch.data.tables.roles import Columns
    from lasc_torch.tasks.classify.cross_validation import cross_validate

    start = time.perf_counter()
    recipe = Recipe(
        preset=preset,
        dictionary=dictionary,
        position=position,
        encoder=given(
            encoder=encoder,
            size=size,
            subspace_dim=subspace_dim,
            k=k,
            proximity=proximity,
            weighting=weighting,
            whiten=whiten,
            orders=whole_numbers("--orders", orders),
            pyramid=_levels(pyramid),
            power=power,
            block_norm=block_norm,
        ),
        sift=given(stride=stride, bin_sizes=whole_numbers("--bin-sizes", bin_sizes)),
        network=given(
            backbone=backbone, layer=_layers(layer), image_sizes=whole_numbers("--image-sizes", image_sizes)
        ),
        images=options.image_keywords(max_size, value_range, bands),
        max_samples=max_samples,
        cost=cost,
        regression=regression,
        precision=precision,
        seed=seed,
        device=device,
    )
    ids, parts = options.names_in(id_columns), options.names_in(split)
    columns = Columns(
        path_column, label_column, bag_column, ids, group_column, parts, root, exact_labels, regression
    )
    samples = read_inputs([folder], columns) if unlabelled else read_labelled(folder, columns)
    check_outputs(model=output, inputs=[dictionary, folder, *samples.files])
    model = recipe.blank_model(samples)
    samples = readable_samples(samples, skip_unreadable, model)

    facts: dict[str, Any] = {"model": output, samples.noun: len(samples), **samples.facts}
    validation = cross_validate(model, samples, cv, seed).summary() if cv else {}
    if output:
        lt.save(samples.fit(model), output)
        facts["code_size"] = model.encoder_.out_features
        facts["shares"] = getattr(model, "shares_", None)
        if samples.labels and not regression:
            facts |= {"classes": len(model.classes_), "C": model.classifier_.C_}
    facts["seconds"] = round(time.perf_counter() - start, 1)
    print_facts(given(**facts) | {f"cv_{name}": value for name, value in validation.items()}, as_json)


def _levels(text: str | None) -> tuple[Any, ...] | None:
    """Read `1x1,3x1`."""
    if text is None:
        return None
    levels = text.lower().split(",")
    return tuple(whole_numbers("a pyramid level, such as 3x1,", level.replace("x", ",")) for level in levels)


def _layers(text: str | None) -> str | tuple[str, ...] | None:
    return options.names_in(text) if text and "," in text else text
