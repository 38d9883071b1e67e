"""`lasc reduce`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lasc_torch.cli import options
from lasc_torch.cli.output import print_study, shows_progress
from lasc_torch.cli.overwriting import check_report_folder


def reduce(
    features: Annotated[Path, Argument(help="A row for each sample: .npy, .npz, .mat, .xlsx, CSV or text.")],
    labels: Annotated[
        Path | None, Option(help="A label for each row, or the .paths.txt of `lasc encode`.")
    ] = None,
    config: Annotated[Path | None, Option(help="The sweeps; awa2 holds the paper's.")] = None,
    methods: Annotated[str | None, Option(help="Some of variance,genetic,pca,lda,tsne,mds.")] = None,
    sizes: Annotated[str | None, Option(help="The dimensions to try, as in 2,16,128.")] = None,
    joint: Annotated[
        bool, Option("--joint-embedding", help="As in the paper, t-SNE and MDS see the test rows too.")
    ] = False,
    repeats: Annotated[
        int | None, Option(help="Average over this many splits, and give 95% intervals.", show_default="1")
    ] = None,
    out: options.Out = None,
    overrides: options.Overrides = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    id_columns: options.IdColumns = None,
    split: options.Split = None,
    exact_labels: options.ExactLabels = False,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
) -> None:
    """Compare six ways to reduce features before a linear SVM."""
    from lasc_torch._support.files import require_writable
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.backends.registry import Job, backend_for
    from lasc_torch.data.tables.labelled import read_labelled_table
    from lasc_torch.data.tables.roles import Columns
    from lasc_torch.experiments import reduction_report
    from lasc_torch.experiments.reduction_study import Study, run_study
    from lasc_torch.experiments.toml_files import read_config

    chosen_device = resolve_device(device)
    if backend != "auto":
        # Few reducers have a kernel, but a backend that cannot run is refused here as elsewhere.
        backend_for(Job("search_centers", chosen_device), backend)
    lines = list(overrides or ())
    if joint:
        lines.append("joint_embedding = true")
    if repeats is not None:
        lines.append(f"repeats = {repeats}")
    if methods:
        lines.append(f"methods = {json.dumps(methods.replace(',', ' ').split())}")
    study = read_config(config or Path("reduce"), Study, lines)
    dimensions = options.whole_numbers("--sizes", sizes)
    if dimensions:
        if min(dimensions) < 1:
            raise ValueError(f"each of --sizes must be at least 1; got {sizes!r}")
        study = study.with_sizes(list(dimensions))
    ids, parts = options.names_in(id_columns), options.names_in(split)
    columns = Columns(label=label_column, ids=ids, group=group_column, parts=parts, exact_labels=exact_labels)
    table = read_labelled_table(features, labels, columns)
    out = out or Path("runs", features.stem)
    check_report_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    require_writable(out / "report.md")

    findings = run_study(study, table, chosen_device, shows_progress())
    reduction_report.write(out, findings)
    print_study(findings.summary, reduction_report.results_table(findings.summary), out, as_json)
