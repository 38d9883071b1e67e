"""One photo's descriptors to its code, beside VLFeat's Fisher vector and the arithmetic floor."""

from collections.abc import Iterator
from functools import partial

import torch

import lasc_torch as lt
from benchmarks import vlfeat
from benchmarks.timing import Row, Setup, large_product, race, timed

SHORTLIST = 8


def _fisher(setup: Setup, bags: lt.Bags) -> tuple[lt.FisherVector, torch.Tensor, torch.Tensor]:
    """A 256 x 64 mixture, and the photo's and the training descriptors after PCA."""
    pca = lt.PCA(64).fit(training := setup.training_bags.values[::5])
    training = pca.transform(training)
    encoder = lt.FisherVector(64, 256, n_iter=5).to(setup.device).fit(training, kmeans="torch")
    return encoder, pca.transform(bags.values), training


def _mixture_fitting(fisher: lt.FisherVector, points: torch.Tensor) -> Row:
    mixture, n_iter = fisher.dictionary, 3
    start = [t.cpu().numpy().copy() for t in (mixture.means, mixture.variances, mixture.priors)]
    floor = mixture.variances.min()
    _, ours = timed(lambda: [mixture.em_step(points, floor) for _ in range(n_iter)])
    row: Row = {"what": f"EM step, {len(points):,} rows", "ms": 1e3 * ours / n_iter}
    if vlfeat.is_installed():
        fitted, theirs = timed(lambda: vlfeat.fit_mixture(points.cpu().numpy(), start, n_iter, float(floor)))
        apart = (mixture.means.cpu() - torch.tensor(fitted[0])).norm() / mixture.means.norm().cpu()
        row |= {"times VLFeat": theirs / ours, "note": f"means {float(apart):.0e} from VLFeat's"}
    return row


def run(setup: Setup) -> Iterator[Row]:
    bags = lt.DenseSIFT()(setup.photo)
    n, blank = len(bags.values), ~bags.values.any(1)
    others = bags.values[~blank]
    full = lt.Bags(others.repeat(n // len(others) + 1, 1)[:n], bags.offsets, bags.xy)
    fisher, reduced, training = _fisher(setup, bags)
    product, operations = large_product(setup.device)
    center = f"center, {blank.float().mean():.0%} blank"
    quick = {center: partial(setup.lasc(), bags), "center, none blank": partial(setup.lasc(), full)}
    floors = dict.fromkeys(quick, 2 * n * (128 * 256 + 3 * 128 * 64))
    quick["Fisher vector"] = partial(fisher, [reduced])
    if vlfeat.is_installed():
        mixture = [getattr(fisher.dictionary, t).cpu().numpy() for t in ("means", "variances", "priors")]
        quick["VLFeat's Fisher vector"] = partial(vlfeat.fisher, reduced.cpu().numpy(), *mixture)
    slow, notes = {}, {}
    for proximity in ("likelihood", "residual"):
        exact, short = setup.lasc(proximity=proximity), setup.lasc(proximity=proximity, shortlist=SHORTLIST)
        slow |= {proximity: partial(exact, bags), f"{proximity}, shortlist": partial(short, bags)}
        floors[proximity] = 2 * n * 128 * 256 * 64
        wanted, found = (encoder.search(others[::10]).indices for encoder in (exact, short))
        recall = (wanted[:, :, None] == found[:, None]).any(2).float().mean(0)
        notes[f"{proximity}, shortlist"] = f"recall {recall.mean():.2f}, of the best {recall[0]:.2f}"
    slow["likelihood, none blank"] = partial(setup.lasc(proximity="likelihood"), full)
    floors["likelihood, none blank"] = floors["likelihood"]
    for rounds, contenders in ((9, quick), (3, slow)):
        seconds = race(rounds, product=product, **contenders)
        rate, peer = operations / seconds.pop("product"), seconds.get("VLFeat's Fisher vector")
        for name, time in seconds.items():
            row: Row = {"what": name, "ms": 1e3 * time}
            row |= {"times VLFeat": peer / time} if peer else {}
            row |= (
                {"floor ms": 1e3 * floors[name] / rate, "times floor": time * rate / floors[name]}
                if name in floors
                else {}
            )
            if name in notes:
                row["note"] = f"{seconds[name.split(',')[0]] / time:.1f} times faster; {notes[name]}"
            yield row
    yield _mixture_fitting(fisher, training)
