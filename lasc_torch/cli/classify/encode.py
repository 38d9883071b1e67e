"""`lasc encode`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lasc_torch.cli import options
from lasc_torch.cli.bad_files import Answering
from lasc_torch.cli.files import load_classifier
from lasc_torch.cli.output import print_facts
from lasc_torch.cli.overwriting import check_outputs


def encode(
    model: options.Classifier,
    images: options.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The .npy file to write.")],
    half: Annotated[bool, Option("--float16", help="Halve the file.")] = False,
    value_range: options.ValueRange = None,
    bands: options.Bands = None,
    skip_unreadable: options.SkipUnreadable = False,
    path_column: options.PathColumn = None,
    bag_column: options.BagColumn = None,
    label_column: options.LabelColumn = None,
    id_columns: options.IdColumns = None,
    root: options.Root = None,
    as_json: options.Json = False,
    device: options.DeviceName = None,
    backend: options.BackendName = "auto",
) -> None:
    """Write the codes to CODES.npy, and each row's path or bag to CODES.paths.txt."""
    from lasc_torch.data.features.code_files import paths_file, write_codes
    from lasc_torch.data.inputs import read_inputs
    from lasc_torch.data.tables.roles import Columns

    if output.suffix != ".npy":
        raise ValueError(f"the output must end in .npy; got {output}")
    encoder = load_classifier(model, device, options.image_keywords(None, value_range, bands))
    columns = Columns(path_column, label_column, bag_column, options.names_in(id_columns), root=root)
    samples = read_inputs(images, columns, encoder)
    check_outputs(codes=output, paths=paths_file(output), inputs=[model, *images, *samples.files])

    with Answering(samples.inputs, skip_unreadable, encoder) as inputs:
        n_rows, code_size = inputs.answer(
            lambda kept: write_codes(
                output, encoder.transform_batches(kept), inputs.kept(samples.names), half
            )
        )
        facts = {"codes": output, "paths": paths_file(output), samples.noun: n_rows, "code_size": code_size}
        print_facts(facts, as_json)
