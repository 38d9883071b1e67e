# The public names. Everything else is private, and may change.

from ._support.registration import register as register
from .backends.registry import BackendError as BackendError
from .bags import Bags as Bags
from .data.folders import class_folders as class_folders
from .data.images.image import UnreadableImageError as UnreadableImageError
from .data.images.image import load_image as load_image
from .data.images.loading import find_unreadable as find_unreadable
from .dictionary.kmeans import kmeans as kmeans
from .encoders.average import Average as Average
from .encoders.bag_encoder import BagEncoder as BagEncoder
from .encoders.bag_of_words import BagOfWords as BagOfWords
from .encoders.base import Encoder as Encoder
from .encoders.fisher_vector import FisherVector as FisherVector
from .encoders.lasc import LASC as LASC
from .encoders.llc import LLC as LLC
from .encoders.sparse_coding import SparseCoding as SparseCoding
from .encoders.super_vector import SuperVector as SuperVector
from .encoders.symmetric_lasc import SymmetricLASC as SymmetricLASC
from .encoders.vlad import VLAD as VLAD
from .features.backbone import Backbone as Backbone
from .features.base import Features as Features
from .features.color import DenseColor as DenseColor
from .features.position import WithPosition as WithPosition
from .features.sift import DenseSIFT as DenseSIFT
from .heads.replace import replace_pooling as replace_pooling
from .reduction.genetic import GeneticSelector as GeneticSelector
from .reduction.lda import LDA as LDA
from .reduction.mds import MDS as MDS
from .reduction.pca import PCA as PCA
from .reduction.tsne import TSNE as TSNE
from .reduction.variance import VarianceThreshold as VarianceThreshold
from .storage.files import load as load
from .storage.files import save as save
from .svm.linear import LinearSVM as LinearSVM
from .tasks.classify.bags import BagClassifier as BagClassifier
from .tasks.classify.images import ImageClassifier as ImageClassifier
from .tasks.classify.regressor import BagRegressor as BagRegressor
from .tasks.defects.detector import AnomalyDetector as AnomalyDetector
from .tasks.search.index import ImageIndex as ImageIndex

__all__: list[str]
__version__: str
