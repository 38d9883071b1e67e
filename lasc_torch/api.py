"""The public names, for readers and type checkers. Everything else is private, and may change."""

from lasc_torch._support.registration import register
from lasc_torch.backends.registry import BackendError
from lasc_torch.bags import Bags
from lasc_torch.data.folders import class_folders
from lasc_torch.data.images.image import UnreadableImageError, load_image
from lasc_torch.data.images.loading import find_unreadable
from lasc_torch.dictionary.kmeans import kmeans
from lasc_torch.encoders.average import Average
from lasc_torch.encoders.bag_encoder import BagEncoder
from lasc_torch.encoders.bag_of_words import BagOfWords
from lasc_torch.encoders.base import Encoder
from lasc_torch.encoders.fisher_vector import FisherVector
from lasc_torch.encoders.lasc import LASC
from lasc_torch.encoders.llc import LLC
from lasc_torch.encoders.sparse_coding import SparseCoding
from lasc_torch.encoders.super_vector import SuperVector
from lasc_torch.encoders.symmetric_lasc import SymmetricLASC
from lasc_torch.encoders.vlad import VLAD
from lasc_torch.features.backbone import Backbone
from lasc_torch.features.base import Features
from lasc_torch.features.color import DenseColor
from lasc_torch.features.position import WithPosition
from lasc_torch.features.sift import DenseSIFT
from lasc_torch.reduction.genetic import GeneticSelector
from lasc_torch.reduction.lda import LDA
from lasc_torch.reduction.mds import MDS
from lasc_torch.reduction.pca import PCA
from lasc_torch.reduction.tsne import TSNE
from lasc_torch.reduction.variance import VarianceThreshold
from lasc_torch.storage.files import load, save
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.tasks.classify.bags import BagClassifier
from lasc_torch.tasks.classify.images import ImageClassifier
from lasc_torch.tasks.defects.detector import AnomalyDetector
from lasc_torch.tasks.search.index import ImageIndex

__all__ = [
    "LASC",
    "LDA",
    "LLC",
    "MDS",
    "PCA",
    "TSNE",
    "VLAD",
    "AnomalyDetector",
    "Average",
    "Backbone",
    "BackendError",
    "BagClassifier",
    "BagEncoder",
    "BagOfWords",
    "Bags",
    "DenseColor",
    "DenseSIFT",
    "Encoder",
    "Features",
    "FisherVector",
    "GeneticSelector",
    "ImageClassifier",
    "ImageIndex",
    "LinearSVM",
    "SparseCoding",
    "SuperVector",
    "SymmetricLASC",
    "UnreadableImageError",
    "VarianceThreshold",
    "WithPosition",
    "class_folders",
    "find_unreadable",
    "kmeans",
    "load",
    "load_image",
    "register",
    "save",
]
