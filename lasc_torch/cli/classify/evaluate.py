"""`lasc evaluate`."""

from typing import TYPE_CHECKING, Any

import lasc_torch as lt
from lasc_torch.cli import options
from lasc_torch.cli.bad_files import Answering
from lasc_torch.cli.files import load_classifier
from lasc_torch.cli.output import print_facts, print_json, print_line, print_table, printable
from lasc_torch.cli.overwriting import check_outputs
from lasc_torch.reports.spreadsheets import write_csv

if TYPE_CHECKING:
    from lasc_torch.tasks.classify.evaluation import Evaluation

_MOST_CLASSES_IN_A_MATRIX = 25
_MOST_MISTAKES_PRINTED = 10


def evaluate(
    model: options.Classifier,
    folder: options.Labelled,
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
    report: options.Report = None,
    csv: options.Csv = None,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
) -> None:
    """Measure a model on labelled data: its accuracy, AUROC and mistakes, or a regressor's errors."""
    from lasc_torch.data.inputs import read_labelled
    from lasc_torch.data.tables.roles import Columns
    from lasc_torch.tasks.classify import evaluation
    from lasc_torch.tasks.classify.regression_figures import RegressionEvaluation

    classifier = load_classifier(model, device, options.image_keywords(None, value_range, bands))
    ids, parts = options.names_in(id_columns), options.names_in(split)
    regression = isinstance(classifier, lt.BagRegressor)
    columns = Columns(
        path_column, label_column, bag_column, ids, group_column, parts, root, False, regression
    )
    samples = read_labelled(folder, columns, classifier)
    check_outputs(csv=csv, report=report, inputs=[model, folder, *samples.files])

    with Answering(samples.inputs, skip_unreadable, classifier) as inputs:
        found: Evaluation | RegressionEvaluation
        if regression:
            predicted = inputs.answer(classifier.predict)
            found = RegressionEvaluation(samples.subset(inputs.rows), predicted)
            print_facts(found.summary() | samples.facts, as_json)
            rows = [found.outcome(row) for row in range(len(predicted))]
        else:
            found = inputs.answer(lambda _: evaluation.evaluate(classifier, samples.subset(inputs.rows)))
            if as_json:
                print_json(_everything(found))
            else:
                _print_for_people(found)
            rows = [found.outcome(row) | {"right": bool(right)} for row, right in enumerate(found.is_right)]
        if csv:
            write_csv(csv, inputs.marked(rows, samples.names))
        if report:
            from lasc_torch.reports.classify import write_report

            write_report(report, found, classifier, model, folder)


def _everything(found: "Evaluation") -> dict[str, Any]:
    counts = found.confusion_matrix()
    return (
        found.summary()
        | found.samples.facts
        | {
            "classes": found.by_class(),
            "confusion_matrix": None if counts is None else counts.tolist(),
            "mistakes": [found.outcome(row) for row in found.mistakes()],
        }
    )


def _print_for_people(found: "Evaluation") -> None:
    print_facts(found.summary() | found.samples.facts, as_json=False)
    _print_records(found.by_class())

    counts = found.confusion_matrix()
    if counts is not None and len(counts) <= _MOST_CLASSES_IN_A_MATRIX:
        _print_matrix(counts.tolist(), found.predictions.classes)

    mistakes = found.mistakes()
    if len(mistakes) > _MOST_MISTAKES_PRINTED:
        print_line(f"The most confident of {len(mistakes)} mistakes; --csv, --json and --report have all:")
    elif mistakes:
        print_line("The mistakes, the most confident first:")
    _print_records([found.outcome(row) for row in mistakes[:_MOST_MISTAKES_PRINTED]])


def _print_matrix(counts: list[list[int]], classes: list[Any]) -> None:
    """Columns go by number, and zeros are dots, so that the matrix is narrow and its mistakes stand out."""
    print_line("True classes in rows, and predicted classes in columns:\n")
    numbers = range(1, len(classes) + 1)
    width = 1 + len(str(max(len(classes), *map(max, counts))))
    print_line(" " * width + "".join(f"{number:>{width}}" for number in numbers))
    for number, row, name in zip(numbers, counts, classes, strict=True):
        cells = "".join(f"{count or '.':>{width}}" for count in row)
        print_line(f"{number:>{width}}{cells}  {printable(name)}")
    print_line()


def _print_records(records: list[dict[str, Any]]) -> None:
    if records:
        print_table(list(records[0]), (list(record.values()) for record in records))
