"""Commands that measure and report."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from lasc_torch.cli.options import DeviceName, Json, SkipUnreadable
from lasc_torch.cli.options import whole_numbers as numbers
from lasc_torch.cli.output import print_facts, print_table, say

Out = Annotated[
    Path | None, Option("--out", "-o", help="The folder for the report.", show_default="runs/NAME")
]
Overrides = Annotated[
    list[str] | None, Option("--set", help="A line of TOML that wins over the config's, as in seed=1.")
]


def _finish(summary: dict[str, Any], table: Any, out: Path, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(summary))
    else:
        print_table(*table)
    say(f"The report is {out / 'report.md'}")


def demo(device: DeviceName = None, as_json: Json = False) -> None:
    """Classify scikit-learn's digits with dense SIFT, LASC and an SVM. Needs no download."""
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.experiments.demo import run_demo

    print_facts(run_demo(resolve_device(device), sys.stderr.isatty()), as_json)


def run(
    config: Annotated[Path, Argument(help="A TOML file, or a shipped config's name such as quick.")],
    data: Annotated[Path, Option(help="A benchmark as it unpacks, or class folders.")],
    out: Out = None,
    overrides: Overrides = None,
    skip_unreadable: SkipUnreadable = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Compare encoders as a config says. Run it again to resume; run it under torchrun to share it."""
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.experiments import report, runner
    from lasc_torch.experiments.config import Config
    from lasc_torch.experiments.toml_files import read_config

    settings, out = read_config(config, Config, overrides or ()), out or Path("runs", config.stem)
    summary = runner.run(
        settings,
        data,
        out,
        resolve_device(device),
        skip_unreadable=skip_unreadable,
        progress=sys.stderr.isatty(),
        announce=say,
    )
    if summary:
        for fault in summary["skipped"]:
            say(f"Skipped: {fault}")
        _finish(summary, report.results_table(summary), out, as_json)


def reduce(
    features: Annotated[Path, Argument(help="A row for each sample: .npy, .npz, .mat, CSV, TSV or text.")],
    labels: Annotated[
        Path | None, Option(help="A label for each row, or the .paths.txt of `lasc encode`.")
    ] = None,
    config: Annotated[Path | None, Option(help="The sweeps; awa2 holds the paper's.")] = None,
    methods: Annotated[str | None, Option(help="Some of variance,genetic,pca,lda,tsne,mds.")] = None,
    sizes: Annotated[str | None, Option(help="The dimensions to try, as in 2,16,128.")] = None,
    joint: Annotated[
        bool, Option("--joint-embedding", help="As in the paper, t-SNE and MDS see the test rows too.")
    ] = False,
    out: Out = None,
    overrides: Overrides = None,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Compare six ways to reduce features before a linear SVM."""
    from lasc_torch._support.files import require_writable
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.data.tables import read_labelled_table
    from lasc_torch.experiments import reduction_report
    from lasc_torch.experiments.reduction_study import Study, run_study
    from lasc_torch.experiments.toml_files import read_config

    overrides = [*(overrides or ()), *["joint_embedding = true"] * joint]
    if methods:
        overrides.append(f"methods = {json.dumps(methods.replace(',', ' ').split())}")
    study = read_config(config or Path("reduce"), Study, overrides)
    study = study.with_sizes(numbers("--sizes", sizes)) if sizes else study
    table, out = read_labelled_table(features, labels), out or Path("runs", features.stem)
    out.mkdir(parents=True, exist_ok=True)
    require_writable(out / "report.md")
    findings = run_study(study, *table, resolve_device(device), sys.stderr.isatty())
    reduction_report.write(out, findings)
    _finish(findings.summary, reduction_report.results_table(findings.summary), out, as_json)


def info(
    check: Annotated[bool, Option("--check", help="Run each kernel against the torch path.")] = False,
    device: DeviceName = None,
    as_json: Json = False,
) -> None:
    """Say which device, backends and versions will be used, and why."""
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.backends import triton
    from lasc_torch.backends.registry import Job
    from lasc_torch.experiments import diagnosis

    chosen, errors = resolve_device(device), {}
    facts = diagnosis.describe(chosen, device is not None)
    if check and (obstacle := triton.BACKEND.obstacle(Job("search_centers", chosen))):
        facts["check"] = f"no kernel was run: {obstacle}"
    elif check:
        errors = diagnosis.check_kernels(chosen)
    failed = [name for name, error in errors.items() if not error <= diagnosis.TOLERANCE]
    verdicts = {name: f"{'WRONG' if name in failed else 'ok'}, off by {e:.0e}" for name, e in errors.items()}
    print_facts(facts | verdicts, as_json)
    if failed:
        raise ValueError(
            f"{', '.join(failed)} disagreed with the torch path; use backend='torch' on this card"
        )
