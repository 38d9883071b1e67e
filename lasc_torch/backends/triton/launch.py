"""Launching kernels: with fixed blocks, or with the tile that Triton's autotuner finds fastest."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from lasc_torch.backends.devices import is_capturing
from lasc_torch.backends.triton.tiles import INTERPRETER, Product, Tile, tiles_for

Grid = tuple[int, ...]

# A smaller call cannot fill a card, so its times would choose badly for all later ones.
LEAST_ROWS_TO_TUNE = 2**16
_ALIGNMENT = 16


class Launch(NamedTuple):
    """A launch as a stand-in for the card sees it. `tiles` is empty unless the kernel is tuned."""

    kernel: Any
    arguments: tuple[Any, ...]
    constants: dict[str, Any]
    tiles: tuple[Tile, ...] = ()


class _StandIn(NamedTuple):
    chip: int
    receive: Callable[[Launch], None]


_stand_in: ContextVar[_StandIn | None] = ContextVar("stand_in", default=None)
_forced_place: ContextVar[int | None] = ContextVar("forced_place", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def diverted(chip: int, receive: Callable[[Launch], None]) -> AbstractContextManager[None]:
    """Hand the launches that `chip` would get to `receive`, and run none. This needs no GPU."""
    return _setting(_stand_in, _StandIn(chip, receive))


def forcing_tile(place: int) -> AbstractContextManager[None]:
    """Give each kernel the candidate at `place`, or its last one if it has fewer."""
    return _setting(_forced_place, place)


def options_for(tile: Tile) -> dict[str, Any]:
    """What a launch with `tile` passes besides the kernel's own arguments and constants."""
    return _config(tile).all_kwargs()


@cache
def _config(tile: Tile) -> triton.Config:
    return triton.Config(
        tile.as_constants(), num_warps=tile.warps, num_stages=tile.stages, maxnreg=tile.registers
    )


def launch(kernel: Any, grid: Grid, *arguments: Any, **constants: Any) -> None:
    """Run `kernel` on the device of its first argument."""
    if 0 in grid:
        return
    stand_in = _stand_in.get()
    if stand_in:
        stand_in.receive(Launch(kernel, arguments, constants))
        return
    with _on_the_device_of(arguments[0]):
        kernel[grid](*_aligned(arguments), **constants)


def launch_tuned(
    kernel: Any,
    grid: Grid | Callable[[int], Grid],
    *arguments: Any,
    precision: str,
    product: Product = "other",
    adds_to: str | None = None,
    **constants: Any,
) -> None:
    """Run a kernel that multiplies matrices, which takes the constants of a `Tile` and `TILE_COLUMNS`.

    Args:
        kernel: Its first argument has a row for each descriptor.
        grid: The programs, or a function that gives them from the tile's rows.
        arguments: The kernel's.
        precision: What the products may round their inputs to.
        product: Which kind of tile it takes.
        adds_to: The name of an output that the kernel adds to, which timing must put back.
        constants: The kernel's. They alone key the choice, so none may go with the number of rows.
    """
    leading = arguments[0]
    tiles = tiles_for(chip_of(leading.device), precision, product, constants["D"], constants["TILE_COLUMNS"])

    def programs(chosen: dict[str, Any]) -> Grid:
        return grid(chosen["TILE_ROWS"]) if callable(grid) else grid

    if 0 in programs(tiles[0].as_constants()):
        return
    stand_in = _stand_in.get()
    if stand_in:
        stand_in.receive(Launch(kernel, arguments, constants, tiles))
        return
    arguments = _aligned(arguments)
    with _on_the_device_of(leading):
        if len(tiles) > 1 and may_tune(len(leading)):
            tuner = _tuner(kernel, leading.device, tiles, tuple(constants.items()), adds_to)
            # Timing waits for the card, which a capture forbids.
            if tuner.cache or not is_capturing(leading.device):
                tuner[programs](*arguments, **constants)
                return
        place = min(_forced_place.get() or 0, len(tiles) - 1)
        kernel[programs](*arguments, **constants, **options_for(tiles[place]))


def may_tune(n_rows: int) -> bool:
    """Whether a call with so many descriptors may take another tile than the first."""
    switched_off = os.environ.get("LASC_AUTOTUNE") == "0" or torch.are_deterministic_algorithms_enabled()
    return n_rows >= LEAST_ROWS_TO_TUNE and not switched_off and _forced_place.get() is None


@cache
def _tuner(
    kernel: Any,
    device: torch.device,
    tiles: tuple[Tile, ...],
    constants: tuple[tuple[str, Any], ...],
    adds_to: str | None,
) -> Any:
    """A tuner for each device, as two cards of one machine may differ."""
    tune = triton.autotune(
        [_config(tile) for tile in tiles],
        key=[name for name, _ in constants],
        restore_value=[adds_to] if adds_to else None,
        cache_results=True,
    )
    return tune(kernel)


def chip_of(device: torch.device) -> int:
    """Its compute capability, such as 90."""
    stand_in = _stand_in.get()
    if stand_in:
        return stand_in.chip
    if triton.knobs.runtime.interpret:
        return INTERPRETER
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def _aligned(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """An input at an odd address is copied, or Triton would compile a kernel that nobody checked."""
    return tuple(
        each.clone() if isinstance(each, Tensor) and each.data_ptr() % _ALIGNMENT else each
        for each in arguments
    )


@contextmanager
def _on_the_device_of(tensor: Tensor) -> Iterator[None]:
    try:
        with torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
            yield
    except RuntimeError as error:
        # Triton's driver has no type for this.
        if type(error) is RuntimeError and "out of memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from error
        raise
