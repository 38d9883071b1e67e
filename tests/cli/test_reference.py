import re
import shlex

import pytest
import typer

from lasc_torch.cli.main import app
from tests.cli import reference
from tests.helpers import ROOT

COMMANDS = dict(reference.commands(typer.main.get_command(app)))


def flags_of(command):
    return {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}


def test_the_reference_is_in_step_with_the_commands():
    assert reference.PAGE.read_text() == reference.current_page(), "run: python -m tests.cli.reference"


def test_every_command_that_computes_takes_a_backend():
    on_a_device = {name for name, command in COMMANDS.items() if "--device" in flags_of(command)}
    assert {name for name in on_a_device if "--backend" not in flags_of(COMMANDS[name])} == {"lasc info"}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_manual_uses_only_flags_that_exist(page):
    for line in re.findall(r"^lasc [a-z].*", page.read_text().replace("\\\n", ""), re.MULTILINE):
        names = [name for name in COMMANDS if f"{line} ".startswith(f"{name} ")]
        assert names, line
        words = shlex.split(line, comments=True)
        flags = {word.partition("=")[0] for word in words if re.match("--?[A-Za-z]", word)}
        assert flags <= flags_of(COMMANDS[names[0]]) | {"--help"}, line
