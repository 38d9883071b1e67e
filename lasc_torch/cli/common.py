"""The names that the benchmarks import from here."""

from lasc_torch.cli.options import DeviceName
from lasc_torch.cli.output import print_table, say

__all__ = ["DeviceName", "print_table", "say"]
