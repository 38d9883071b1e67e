"""The SVM and the reducers beside their peers' fastest solvers, at 22,393 x 2,048 in 50 classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.linalg import subspace_angles
from sklearn import decomposition, manifold
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC

import lasc_torch as lt
from benchmarks.harness.awa2_like import N_TRAINING, generate
from benchmarks.harness.timing import Row, Setup, timed
from lasc_torch.reduction.fitness import Fitness

C = 1e-3


def _row(what: str, peer: str, ours: float, theirs: float, quality: str) -> Row:
    return {
        "what": what,
        "peer": peer,
        "seconds": ours,
        "peer's": theirs,
        "speed": theirs / ours,
        "quality": quality,
    }


def svm(x: np.ndarray, y: np.ndarray, device: torch.device) -> Iterator[Row]:
    def objective(model: Any) -> float:
        slack = (1 - np.where(y[:, None] == np.arange(50), 1, -1) * model.decision_function(x)).clip(0)
        return float(
            (np.square(model.coef_).sum() + np.square(model.intercept_).sum()) / 2
            + C * np.square(slack).sum()
        )

    ours, seconds = timed(lambda: lt.LinearSVM(C, device=device).fit(x, y))
    peer, theirs = timed(lambda: LinearSVC(C=C, dual=True, tol=0.1, random_state=0).fit(x, y))
    yield _row(
        "LinearSVM",
        "LinearSVC, dual",
        seconds,
        theirs,
        f"objective {objective(ours) / objective(peer) - 1:+.3%}",
    )


def projections(x: np.ndarray, y: np.ndarray, device: torch.device) -> Iterator[Row]:
    ours, seconds = timed(lambda: lt.PCA(0.9, device=device).fit(x))
    peer, theirs = timed(lambda: decomposition.PCA(0.9, svd_solver="covariance_eigh").fit(x))
    angle = subspace_angles(ours.components_.T.astype(float), peer.components_.T.astype(float)).max()
    sizes = f"{ours.n_components_} and {peer.n_components_} dimensions, largest angle {angle:.0e}"
    yield _row("PCA", "scikit-learn, covariance", seconds, theirs, sizes)
    ours, seconds = timed(lambda: lt.LDA(49, device=device).fit(x, y))
    peer, theirs = timed(lambda: LinearDiscriminantAnalysis("eigen", n_components=49).fit(x, y))
    angle = subspace_angles(ours.scalings_.astype(float), peer.scalings_[:, :49].astype(float)).max()
    yield _row("LDA", "scikit-learn, eigen", seconds, theirs, f"largest angle {angle:.0e}")


def generation(x: np.ndarray, y: np.ndarray, device: torch.device) -> Iterator[Row]:
    """A second generation, in which all ten are new crossings of the first."""
    generator = torch.Generator().manual_seed(0)
    n = int(0.75 * len(x))
    training = torch.arange(len(x), device=device) < n
    fitness = Fitness(torch.tensor(x, device=device), torch.tensor(y, device=device), training, C)
    masks = torch.rand(10, x.shape[1], generator=generator) < 0.5
    (scores, starts), cold = timed(
        lambda: fitness(masks.to(device), torch.zeros(10, 50, x.shape[1] + 1, device=device))
    )
    heads = torch.arange(x.shape[1] + 1) < torch.randint(x.shape[1], (10, 1), generator=generator)
    masks = torch.where(heads[:, :-1], masks, masks.roll(1, 0))
    starts = torch.where(heads[:, None].to(device), starts, starts.roll(1, 0))
    (scores, _), warm = timed(lambda: fitness(masks.to(device), starts))
    peer = LinearSVC(C=C, dual=True, tol=0.1, random_state=0)
    expected, theirs = timed(
        lambda: [peer.fit(x[:n, m], y[:n]).score(x[n:, m], y[n:]) for m in masks.numpy()]
    )
    error = np.abs(scores.cpu().numpy() - expected).max()
    yield _row("a generation of ten", "ten LinearSVC", warm, theirs, f"fitness within {error:.4f}")
    yield _row("the first generation, from zero", "ten LinearSVC", cold, theirs, "")


def smacof(x: np.ndarray, y: np.ndarray, device: torch.device) -> Iterator[Row]:
    ours, seconds = timed(lambda: lt.MDS(device=device).fit(x[:3000]))
    peer, theirs = timed(lambda: manifold.MDS(n_init=1, init="classical_mds").fit(x[:3000]))
    yield _row(
        "MDS, 3,000 rows", "scikit-learn", seconds, theirs, f"stress {ours.stress_ / peer.stress_ - 1:+.2%}"
    )


def tsne(x: np.ndarray, y: np.ndarray, device: torch.device) -> Iterator[Row]:
    import openTSNE

    def trust(embedding: np.ndarray) -> float:
        return manifold.trustworthiness(x[:4000], np.asarray(embedding)[:4000])

    ours, seconds = timed(lambda: lt.TSNE(device=device).fit_transform(x))
    embedding, theirs = timed(lambda: openTSNE.TSNE(n_jobs=-1, neighbors="exact", random_state=0).fit(x))
    quality = f"trustworthiness {trust(ours):.4f} and {trust(embedding):.4f}"
    yield _row("TSNE, 750 steps", "openTSNE", seconds, theirs, quality)


def run(setup: Setup) -> Iterator[Row]:
    x, y = (array[: setup.amount(N_TRAINING, 400)] for array in generate(setup))
    for compare in (svm, projections, generation, smacof, tsne):
        yield from compare(x, y, setup.device)
