"""`lasc predict`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.bad_files import Answering
from lasc_torch.cli.files import load_classifier
from lasc_torch.cli.output import print_rows
from lasc_torch.cli.overwriting import check_outputs

if TYPE_CHECKING:
    from lasc_torch.tasks.classify.predictions import Predictions


def predict(
    model: options.Classifier,
    images: options.Inputs,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add the probability that the label is right.")
    ] = False,
    top: Annotated[
        int | None, Option(min=1, metavar="N", help="Give the N likeliest labels, with their probabilities.")
    ] = None,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    path_column: options.PathColumn = None,
    bag_column: options.BagColumn = None,
    label_column: options.LabelColumn = None,
    id_columns: options.IdColumns = None,
    root: options.Root = None,
    csv: options.Csv = None,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
) -> None:
    """Print each image's path and label, or each bag's label or number."""
    from lasc_torch.data.inputs import read_inputs
    from lasc_torch.data.tables.roles import Columns
    from lasc_torch.tasks.classify import predictions
    from lasc_torch.tasks.classify.base import fitted_svm

    classifier = load_classifier(model, device, options.image_keywords(None, value_range, bands))
    is_regressor = isinstance(classifier, lt.BagRegressor)
    if probabilities or top:
        if is_regressor:
            raise ValueError(f"{model} predicts a number, and has no classes; drop --probabilities and --top")
        fitted_svm(classifier).check_calibrated()
    elif not is_regressor and fitted_svm(classifier).is_calibrated and csv:
        probabilities = True
    columns = Columns(path_column, label_column, bag_column, options.names_in(id_columns), root=root)
    samples = read_inputs(images, columns, classifier)
    check_outputs(csv=csv, inputs=[model, *images, *samples.files])

    with Answering(samples.inputs, skip_unreadable, classifier) as inputs:
        if is_regressor:
            numbers = inputs.answer(classifier.predict).tolist()
            answers = [{"prediction": number if as_json else _in_digits(number)} for number in numbers]
        else:
            found = inputs.answer(lambda kept: predictions.predict(classifier, kept))
            if not as_json and isinstance(found.classes[0], float):
                # A label is no measurement, and must not be rounded for printing.
                found = replace(found, classes=list(map(str, found.classes)))
            answers = [_answer(found, row, probabilities, top) for row in range(len(inputs.rows))]
        names = inputs.kept(samples.names)
        rows = [{samples.name_column: name} | answer for name, answer in zip(names, answers, strict=True)]
        print_rows(inputs.marked(rows, samples.names), as_json, csv)


def _in_digits(number: float) -> str:
    """A figure is printed with four digits, and an answer needs more."""
    import numpy as np

    return np.format_float_positional(number, 10, fractional=False, trim="-")


def _answer(found: "Predictions", row: int, with_probability: bool, top: int | None) -> dict[str, Any]:
    """The columns `label`, `probability`, `label_2`, `probability_2` and so on, as far as they are wanted."""
    answer = {"label": found.label(row)}
    if found.is_multilabel and not isinstance(found.classes[0], str):
        # The model was fitted on a matrix of 0 and 1, and answers with a row of one.
        answer["label"] = found.chosen[row].astype(int).tolist()
    if with_probability or top:
        answer["probability"] = found.probability(row)
    if top:
        for rank, (label, probability) in enumerate(found.likeliest(row, top), start=1):
            is_given_already = rank == 1 and not found.is_multilabel
            if not is_given_already:
                answer[f"label_{rank}"] = label
                answer[f"probability_{rank}"] = probability
    return answer
