"""The list of commands."""

from typing import Annotated

import typer

from lasc_torch.cli import defects, search
from lasc_torch.cli.classify.encode import encode
from lasc_torch.cli.classify.evaluate import evaluate
from lasc_torch.cli.classify.fit import fit
from lasc_torch.cli.classify.predict import predict
from lasc_torch.cli.export import export
from lasc_torch.cli.failures import without_tracebacks
from lasc_torch.cli.info import info
from lasc_torch.cli.reduce import reduce
from lasc_torch.cli.run import demo, run

app = typer.Typer(name="lasc", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, fit, predict, evaluate, encode, export, run, reduce, info):
    app.command()(without_tracebacks(command))
app.add_typer(defects.app, name="anomaly")
app.add_typer(search.app, name="index")


@app.callback()
@without_tracebacks
def before_any_command(
    plugins: Annotated[
        list[str] | None,
        typer.Option(
            "--plugin",
            metavar="FILE.py|MODULE",
            envvar="LASC_PLUGIN",
            help="First run this code of yours, which registers encoders or feature extractors.",
        ),
    ] = None,
) -> None:
    """Classify, encode and search images, and find defects, with LASC and its rivals."""
    from lasc_torch._support.registration import run_plugin

    for plugin in plugins or ():
        run_plugin(plugin)
