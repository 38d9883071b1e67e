"""Work that is timed both on today's code and on release 0.1.0, and so uses only what both have.

Each function takes tensors and settings, and returns the work. Run as a program, this file serves one
of them: it does the work once for each line that it reads, and answers with a line.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import lasc_torch as lt

Work = Callable[[], Any]


def dense_sift(photo: Tensor, backend: str = "auto") -> Work:
    return partial(lt.DenseSIFT(backend=backend), photo)


def _encoder(kind: str, settings: dict[str, Any], state: dict[str, Tensor]) -> lt.Encoder:
    encoder = getattr(lt, kind)(**settings).to(state["fitted"].device)
    encoder.load_state_dict(state)
    return encoder


def encoding(values: Tensor, xy: Tensor, **encoder: Any) -> Work:
    return partial(_encoder(**encoder), lt.Bags(values, [0, len(values)], xy))


def training_step(layer: nn.Module, tokens: Tensor) -> Work:
    return lambda: torch.autograd.grad(layer(tokens).sum(), [tokens, *layer.parameters()])


def layer(tokens: Tensor, **encoder: Any) -> Work:
    return training_step(_encoder(**encoder), tokens.requires_grad_())


def dictionary(points: Tensor, centers_file: str) -> Work:
    def fit() -> None:
        lasc = lt.LASC(128, 256, 64).to(points.device).fit(points)
        torch.save(lasc.dictionary.centers, centers_file)

    return fit


if __name__ == "__main__":
    name, inputs_file, n_threads = sys.argv[1:]
    torch.set_num_threads(int(n_threads))
    work = globals()[name](**torch.load(inputs_file))
    print("ready", flush=True)
    for _ in sys.stdin:
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        print("done", flush=True)
