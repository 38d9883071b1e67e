"""Turn a bag of local descriptors into one vector, by LASC or by one of its rivals."""

import lazy_loader

__version__ = "0.2.0"

# `__init__.pyi` lists the public names. Each loads on first use, so a program waits only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
