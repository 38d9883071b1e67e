"""`python -m lasc_torch`, which is how `torchrun` starts it."""

from lasc_torch.cli.main import app

app()
