import json

from typer.testing import CliRunner

from lasc_torch.cli.main import app

SMALL = ("--size", 4, "--subspace-dim", 8, "--bin-sizes", 4, "--pyramid", "1x1,2x1")


def lasc(*arguments, code=0):
    """Run a command, which must end with `code`. None allows any, but still no traceback."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    return result


def facts(*arguments):
    return json.loads(lasc(*arguments, "--json").stdout)


def refusal(*arguments):
    return lasc(*arguments, code=1).stderr


def write_table(path, header, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    return path
