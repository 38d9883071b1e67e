"""Dimensionality reduction, a method to a file."""

from lasc_torch.reduction.genetic import GeneticSelector
from lasc_torch.reduction.lda import LDA
from lasc_torch.reduction.mds import MDS
from lasc_torch.reduction.pca import PCA
from lasc_torch.reduction.tsne import TSNE
from lasc_torch.reduction.variance import VarianceThreshold

__all__ = ["LDA", "MDS", "PCA", "REDUCERS", "TSNE", "GeneticSelector", "VarianceThreshold"]

REDUCERS = (VarianceThreshold, GeneticSelector, PCA, LDA, TSNE, MDS)
