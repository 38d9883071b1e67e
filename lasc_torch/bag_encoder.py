"""Where pickles of release 0.1.0 look for `BagEncoder`."""

from lasc_torch.encoders.bag_encoder import BagEncoder

__all__ = ["BagEncoder"]
