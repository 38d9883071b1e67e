"""One photo's descriptors to its code, beside the arithmetic floor and VLFeat's Fisher vector."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import lasc_torch as lt
from benchmarks.harness.timing import Row, Setup, product_rate, race, timed
from testbed import vlfeat
from testbed.pooling import pool_images

SHORTLIST = 8
PEER = "VLFeat's Fisher vector"


def _row(
    setup: Setup,
    what: str,
    encoder: lt.Encoder,
    bags: lt.Bags,
    rounds: int,
    floor_products: int = 0,
    **peers: Callable[[], object],
) -> Row:
    """`floor_products` counts the multiplications for a descriptor that the method needs."""
    rates = [product_rate(setup)]
    seconds = race(rounds, ours=partial(encoder, bags), **peers)
    rates.append(product_rate(setup))
    row: Row = {"what": what, "ms": 1e3 * seconds["ours"]}
    if floor_products:
        floor = 2 * floor_products * len(bags.values) / max(rates)
        row |= {"floor ms": 1e3 * floor, "times floor": seconds["ours"] / floor}
    if PEER in seconds:
        row["times VLFeat's speed"] = seconds[PEER] / seconds["ours"]
    return row


def _from_pixels(setup: Setup) -> Iterator[Row]:
    sift = lt.DenseSIFT()
    lasc = setup.lasc()
    contenders = {
        "pixels to code": lambda: lasc.normalize(pool_images(sift, lasc, setup.photo)),
        "pixels to descriptors to code": lambda: lasc(sift(setup.photo)),
    }
    for name, time in race(15, **contenders).items():
        yield {"what": name, "ms": 1e3 * time}


def _subspace_searches(setup: Setup, bags: lt.Bags) -> Iterator[Row]:
    some = bags.values[bags.values.any(1)][::10]
    for proximity in ("likelihood", "residual"):
        exact = setup.lasc(proximity=proximity)
        short = setup.lasc(proximity=proximity, shortlist=SHORTLIST)
        yield _row(setup, f"LASC, {proximity}", exact, bags, 3, 128 * setup.n_entries * 64)
        is_found = (exact.search(some).indices[:, :, None] == short.search(some).indices[:, None]).any(2)
        note = f"recall {is_found.float().mean():.2f}"
        yield _row(setup, f"LASC, {proximity}, shortlist", short, bags, 5) | {"note": note}


def _mixture_fitting(fisher: lt.FisherVector, points: Tensor) -> Row:
    mixture = fisher.dictionary
    n_iter = 3
    start = [t.cpu().numpy().copy() for t in (mixture.means, mixture.variances, mixture.priors)]
    least_variance = mixture.variances.min()
    _, ours = timed(lambda: [mixture.em_step(points, least_variance) for _ in range(n_iter)])
    row: Row = {"what": f"EM step, {len(points):,} rows", "ms": 1e3 * ours / n_iter}
    if vlfeat.is_installed():
        fitted, theirs = timed(
            lambda: vlfeat.fit_mixture(points.cpu().numpy(), start, n_iter, float(least_variance))
        )
        apart = (mixture.means.cpu() - torch.tensor(fitted[0])).norm() / mixture.means.norm().cpu()
        row |= {"times VLFeat's speed": theirs / ours, "note": f"means {float(apart):.0e} from VLFeat's"}
    return row


def run(setup: Setup) -> Iterator[Row]:
    bags = lt.DenseSIFT()(setup.photo)
    pca = lt.PCA(64).fit(setup.training_bags.values[::5])
    training = pca.transform(setup.training_bags.values[::5])
    reduced = lt.Bags(pca.transform(bags.values), bags.offsets, bags.xy)
    fisher = lt.FisherVector(64, setup.n_entries, n_iter=5).to(setup.device).fit(training, kmeans="torch")
    peer = {}
    if vlfeat.is_installed():
        mixture = [
            getattr(fisher.dictionary, name).cpu().numpy() for name in ("means", "variances", "priors")
        ]
        peer[PEER] = partial(vlfeat.fisher, reduced.values.cpu().numpy(), *mixture)

    blank = f"{1 - bags.values.any(1).float().mean():.0%} of the descriptors are blank"
    yield _row(setup, "LASC", setup.lasc(), bags, 15, 128 * setup.n_entries + 3 * 128 * 64, **peer) | {
        "note": blank
    }
    yield from _from_pixels(setup)
    yield from _subspace_searches(setup, bags)
    yield _row(setup, "Fisher vector", fisher, reduced, 9, 128 * setup.n_entries, **peer)
    yield _mixture_fitting(fisher, training)
