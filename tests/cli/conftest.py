import pytest

from tests.cli.helpers import SMALL, lasc


@pytest.fixture(scope="session")
def model(stripes, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "model"
    lasc("fit", stripes / "train", "-o", path, *SMALL)
    return path
