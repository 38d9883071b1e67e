"""Bags of features to labels in one estimator."""

from typing import Self

from lasc_torch._support.resources import Device
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.estimator import Array, Seed, fits_afresh
from lasc_torch.learning.standardizer import Standardizer
from lasc_torch.pipeline.blurring import classes_own_entries
from lasc_torch.pipeline.codes import stored_codes
from lasc_torch.svm.linear import LinearSVM
from lasc_torch.svm.ridge_proxy import held_out_loss
from lasc_torch.svm.validation import Codes
from lasc_torch.tasks.classify.bag_model import Bag, BagModel, ManyBags, listed
from lasc_torch.tasks.classify.base import Classifier, Survey, fitted_svm


class BagClassifier(BagModel, Classifier):
    """Multiple-instance learning: one label for a bag of feature vectors, such as the patches of a slide.

    It standardises the instances, encodes each bag as one vector, and fits a linear SVM. A bag is an
    `(N, D)` array or tensor, or the path of a `.npy`, `.npz`, `.safetensors`, `.pt`, `.h5` or `.csv` file.
    Files are read one at a time, so memory does not grow with the number of instances. Named
    columns are matched by name. An empty bag gets no label, unless empty bags were a class in `fit`.

    Args:
        encoder: By default, the best of some small encoders, by validation within the training bags: LASC,
            the Fisher vector, the mean, and counts of the instances that lie far from all others. One that
            is given is used as it is, and if fitted keeps its dictionary.
        classifier: By default a `LinearSVM` that picks C by cross-validation, and whose boundary is moved
            in favour of a class that has few bags.
        standardize: Whether to put the columns on one scale first. With a fitted `encoder`, give False
            if that was fitted on raw instances, or else the `standardizer_` of the model it came from.
        max_samples: The most instances that the scales and the dictionary are fitted on. By default
            100,000, or as many as fill 256 MB.
        device: CUDA by default, when present.
        random_state: Seeds every random choice.
        progress: Show progress bars on standard error.

    Attributes:
        standardizer_: What is applied to the instances before `encoder_`, or None.
        encoder_: The fitted encoder.
        validation_losses_: Each candidate encoder's loss on held-out bags, by name: 0 is perfect.
            It is empty if there was no choice to make.
        classifier_: The fitted copy of `classifier`, or None after a fit without labels.
        classes_: The labels, sorted.
        n_features_in_: The instances' dimension, D.
        feature_names_in_: Their columns' names, if the bags were data frames or tables with titles.
        labels_blanks_: Whether empty bags were most of some class, and so get a label.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> bags = [rng.normal(size=(20, 5)) for _ in range(40)]
        >>> for bag in bags[::2]:
        ...     bag[7] += 6
        >>> model = BagClassifier().fit(bags[:36], ["sick", "well"] * 18)
        >>> model.predict(bags[36:]).tolist()
        ['sick', 'well', 'sick', 'well']
        >>> model.attributions(bags[36]).shape
        (20, 2)
    """

    _held_out_loss = staticmethod(held_out_loss)

    def __init__(
        self,
        encoder: Encoder | None = None,
        classifier: LinearSVM | None = None,
        *,
        standardize: bool | Standardizer = True,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.encoder = encoder
        self.classifier = classifier
        self.standardize = standardize
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(
        self, bags: ManyBags, labels: Array = None, sample_weight: Array = None, *, groups: Array = None
    ) -> Self:
        """Fit every stage. If that fails, an earlier fit stays as it was.

        Args:
            bags: The training bags.
            labels: One for each bag, or several in any form that `LinearSVM.fit` takes. With none, all
                but the classifier is fitted, which is enough to `transform`.
            sample_weight: A factor on each bag's cost in the SVM.
            groups: A name for each bag, such as its patient. Validation keeps a group's bags together.
                It finds exact copies by itself, and counts them once.

        Returns:
            This model.
        """
        source = self._training_source(bags)
        targets = self._start_classifier(
            len(source), labels, sample_weight, groups, source.device, probability=True
        )
        if targets is None:
            self._fit_encoder(source, None)
            return self
        targets = self._after_survey(targets, Survey(source.originals(), source.blanks()))
        may_blur = self.encoder is None or not self.encoder.is_fitted
        for blur in (False, True):
            self._fit_encoder(source, targets, blur)
            with stored_codes(self.encoder_, self._standardized(source), self.progress) as codes:
                if blur or not (may_blur and classes_own_entries(self.encoder_, codes, targets.problems)):
                    self._fit_classifier(Codes(codes, targets.originals), targets)
                    break
        return self

    def predict(self, bags: ManyBags) -> Array:
        """Label bags.

        Args:
            bags: Any number of bags.

        Returns:
            A NumPy array of a label for each; with several labels a bag, a 0/1 matrix `(bags, classes)`.
        """
        return self._answers("predict", bags)

    def predict_proba(self, bags: ManyBags) -> Array:
        """Give calibrated probabilities, which agree with `predict` unless the SVM favours some classes.

        Args:
            bags: Any number of bags.

        Returns:
            A NumPy array, `(bags, classes)`.
        """
        return self._answers("predict_proba", bags)

    def decision_function(self, bags: ManyBags) -> Array:
        """Score bags for each class.

        Args:
            bags: Any number of bags.

        Returns:
            The SVM's scores as a NumPy array, `(bags, classes)`; for two classes the second's, `(bags,)`.
        """
        return self._answers("decision_function", bags)

    def score(self, bags: ManyBags, labels: Array, sample_weight: Array = None) -> float:
        """Measure the accuracy.

        Args:
            bags: Any number of bags.
            labels: Their true labels, of the type that `fit` had.
            sample_weight: How much each bag counts.

        Returns:
            The share of bags predicted exactly. An empty one that gets no label is a miss.
        """
        return self._accuracy(listed(bags), labels, sample_weight)

    def attributions(self, bag: Bag) -> Array:
        """Say which instances of a bag speak for each class.

        Args:
            bag: One bag of N instances.

        Returns:
            What each class's score would lose, to first order, without each instance, `(N, classes)`:
            a tensor for a tensor, else a NumPy array.
        """
        return self._attributions(bag, fitted_svm(self))
