"""The list of commands."""

import typer

from lasc_torch.cli import models, studies
from lasc_torch.cli.failures import without_tracebacks

app = typer.Typer(
    name="lasc",
    help="Classify and encode images by Locality-constrained Affine Subspace Coding.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    studies.demo, models.fit, models.predict, models.evaluate, models.encode, studies.run,
    studies.reduce, studies.info,
):  # fmt: skip
    app.command()(without_tracebacks(command))
