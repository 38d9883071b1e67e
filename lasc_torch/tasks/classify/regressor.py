"""Bags of features to numbers in one estimator."""

from typing import Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from lasc_torch._support.resources import Device
from lasc_torch.encoders.base import Encoder
from lasc_torch.learning.copies import is_original
from lasc_torch.learning.estimator import Array, Seed, as_numpy, fits_afresh, generator_from
from lasc_torch.learning.labels import checked_targets
from lasc_torch.learning.standardizer import Standardizer
from lasc_torch.pipeline.codes import stored_codes
from lasc_torch.svm.problems import pose_regression
from lasc_torch.svm.ridge import RidgeHead, held_out_error
from lasc_torch.tasks.classify.bag_model import Bag, BagModel, ManyBags
from lasc_torch.tasks.classify.base import Survey, Targets


class BagRegressor(RegressorMixin, BagModel):
    """One number for a bag of feature vectors, such as a slide's share of tumour.

    It takes the bags that `BagClassifier` takes, chooses among the same encoders, and fits a ridge
    regression whose penalty it picks by validation. An empty bag gets no answer.

    Args:
        encoder: By default, the best of some small encoders, by validation within the training bags. One
            that is given is used as it is, and if fitted keeps its dictionary.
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
        validation_losses_: For each candidate encoder, by name, the share of the targets' variance that it
            leaves in held-out bags. It is empty if there was no choice to make.
        regressor_: The linear map from codes, with its `coef`, `intercept` and penalty `alpha`.
        n_features_in_: The instances' dimension, D.
        feature_names_in_: Their columns' names, if the bags were data frames or tables with titles.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> bags = [rng.normal(size=(100, 5)) for _ in range(40)]
        >>> counts = rng.integers(50, size=40)
        >>> for bag, count in zip(bags, counts):
        ...     bag[:count] += 4
        >>> model = BagRegressor().fit(bags[:30], counts[:30])
        >>> model.score(bags[30:], counts[30:]) > 0.9
        True
        >>> model.attributions(bags[30]).shape
        (100,)
    """

    _held_out_loss = staticmethod(held_out_error)

    def __init__(
        self,
        encoder: Encoder | None = None,
        *,
        standardize: bool | Standardizer = True,
        max_samples: int | None = None,
        device: Device = None,
        random_state: Seed = 0,
        progress: bool = False,
    ) -> None:
        self.encoder = encoder
        self.standardize = standardize
        self.max_samples = max_samples
        self.device = device
        self.random_state = random_state
        self.progress = progress

    @fits_afresh
    def fit(
        self, bags: ManyBags, targets: Array, sample_weight: Array = None, *, groups: Array = None
    ) -> Self:
        """Fit every stage. If that fails, an earlier fit stays as it was.

        Args:
            bags: The training bags.
            targets: A number for each, `(bags,)`.
            sample_weight: A factor on each bag's squared error.
            groups: A name for each bag, such as its patient. Validation keeps a group's bags together.
                It finds exact copies by itself, and counts them once.

        Returns:
            This model.
        """
        source = self._training_source(bags)
        targets = checked_targets(targets, len(source))
        trained = pose_regression(targets, sample_weight, source.device)
        survey = Survey(source.originals(), source.blanks())
        trained = trained.counting(
            torch.from_numpy(survey.set_strays_aside(np.zeros((len(source), 1), bool)))
        )
        judged = trained.counting(is_original(survey.originals))
        if len(set(targets[as_numpy(judged.weights[0] > 0)])) < 2:
            raise ValueError(
                "the bags that count hold only 1 target, so there is nothing to learn; give more"
            )
        wanted = Targets(targets, sample_weight, groups, judged, survey.originals)
        numbers = wanted.group_numbers()
        self._fit_encoder(source, wanted)
        order = torch.randperm(len(source), generator=generator_from(self.random_state), device="cpu")
        with stored_codes(self.encoder_, self._standardized(source), self.progress) as codes:
            self.regressor_ = RidgeHead.fitted_on(codes, trained, judged, numbers, order.to(source.device))
        return self

    def predict(self, bags: ManyBags) -> Array:
        """Give each bag its number.

        Args:
            bags: Any number of bags.

        Returns:
            A NumPy array, `(bags,)`.
        """
        return np.concatenate([as_numpy(self.regressor_(codes)) for codes in self._codes_to_label(bags)])

    def score(self, bags: ManyBags, targets: Array, sample_weight: Array = None) -> float:
        """Measure the share of the targets' variance that the model explains.

        Args:
            bags: Any number of bags.
            targets: Their true numbers, `(bags,)`.
            sample_weight: How much each bag counts.

        Returns:
            R squared: 1 is perfect, and 0 is no better than the targets' mean.
        """
        from sklearn.metrics import r2_score

        predicted = self.predict(bags)
        targets = checked_targets(targets, len(predicted))
        return float(r2_score(targets, predicted, sample_weight=as_numpy(sample_weight)))

    def attributions(self, bag: Bag) -> Array:
        """Say which instances of a bag raise its number, and which lower it.

        Args:
            bag: One bag of N instances.

        Returns:
            What the prediction would lose, to first order, without each instance, `(N,)`: a tensor for a
            tensor, else a NumPy array.
        """
        check_is_fitted(self, "regressor_")
        return self._attributions(bag, self.regressor_)[:, 0]
