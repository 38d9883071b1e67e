"""`python -m tests.cli.reference` writes the commands into docs/commands.md, below its introduction."""

import inspect
from pathlib import Path

import typer

from lasc_torch.cli.main import app

PAGE = Path(__file__).parents[2] / "docs/commands.md"
MARK = "<!-- `python -m tests.cli.reference` writes all that follows. -->\n"


def commands(group, name="lasc"):
    """Each command that runs something, with its full name."""
    for word, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} {word}")
        else:
            yield f"{name} {word}", command


def _placeholder(argument):
    return argument.metavar or argument.name.upper()


def _row(parameter):
    meaning = parameter.help or ""
    if parameter.param_type_name == "argument":
        return f"| `{_placeholder(parameter)}` | {meaning} |"
    value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    if parameter.required:
        meaning += " Required."
    elif isinstance(parameter.show_default, str):
        meaning += f" Default: {parameter.show_default}."
    elif parameter.default is not None and parameter.default is not False:
        meaning += f" Default: {parameter.default}."
    return f"| `{flags}{value}` | {meaning.strip()} |"


def _section(name, command):
    arguments = [_placeholder(each) for each in command.params if each.param_type_name == "argument"]
    return [
        f"\n## {name}\n",
        f"```sh\n{' '.join([name, *arguments, '[OPTIONS]'])}\n```\n",
        f"{inspect.cleandoc(command.help)}\n",
        "| argument or option | meaning |\n| --- | --- |",
        *map(_row, command.params),
    ]


def current_page():
    introduction = PAGE.read_text().partition(MARK)[0]
    lines = [
        line for name, command in commands(typer.main.get_command(app)) for line in _section(name, command)
    ]
    return introduction + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
