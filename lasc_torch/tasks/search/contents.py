"""What a fit gives an index, and a refit exchanges as one."""

from typing import NamedTuple, Self

from lasc_torch.tasks.search.describing import Coder
from lasc_torch.tasks.search.gallery import Gallery


class Contents(NamedTuple):
    """Dictionaries, and the records that they made."""

    coder: Coder
    store_name: str
    n_fitted: int
    """How many images the dictionaries stand for, or 0 if they are to stay."""
    gallery: Gallery

    @classmethod
    def empty(cls, coder: Coder, store_name: str, n_fitted: int) -> Self:
        """With no record yet."""
        return cls(coder, store_name, n_fitted, Gallery(*coder.widths))
