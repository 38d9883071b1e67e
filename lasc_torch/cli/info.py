"""`lasc info`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lasc_torch.cli import options
from lasc_torch.cli.output import print_facts


def info(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="Anything that `lasc` or `lt.save` wrote.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Run each kernel against the torch path.")] = False,
    as_json: options.Json = False,
    device: options.DeviceName = None,
) -> None:
    """Describe a saved MODEL. With none, say which device, backends and versions will be used, and why."""
    if model is None:
        _describe_machine(check, device, as_json)
        return
    if check or device:
        raise ValueError("--check and --device are about this machine; drop them, or MODEL")
    from lasc_torch.reports.description import describe

    print_facts(describe(model), as_json)


def _describe_machine(check: bool, device: str | None, as_json: bool) -> None:
    from lasc_torch._support.resources import resolve_device
    from lasc_torch.reports import diagnosis

    chosen = resolve_device(device)
    facts = diagnosis.describe(chosen, device is not None)
    verdicts, failed = diagnosis.check(chosen) if check else ({}, [])
    print_facts(facts | verdicts, as_json)
    if failed:
        raise ValueError(
            f"{', '.join(failed)} disagreed with the torch path; use --backend torch on this machine"
        )
