"""The classical methods that scikit-learn provides. It is imported late, to plan quickly.

For regression and multi-label, lr, svm and nb predict in torch, so that they trace to ONNX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.data.kinds import CLASSIFICATION, MULTILABEL, REGRESSION
from uqsweep.methods.classical.base import Estimator
from uqsweep.methods.classical.smoothing import Smoothed
from uqsweep.methods.classical.targets.base import Estimate, Regressor
from uqsweep.methods.core import Context, Parts, State, register, searchable, setting
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS, Multilabel

_LEAF_SIZE = "Least number of training images in a leaf."
_log_sigmoid = Multilabel().finish


@register("rf")
@dataclass(frozen=True)
class RandomForest(Smoothed):
    """Random forest."""

    targets = WHOLE_IMAGE_TARGETS
    trees: PositiveInt = setting(300, "Number of trees.")
    leaf_size: PositiveInt = searchable(2, _LEAF_SIZE, log=(1, 20))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """A `RandomForestClassifier`."""
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(
            self.trees, min_samples_leaf=self.leaf_size, random_state=seed
        )

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """A `RandomForestRegressor` that tries a third of the features at each split."""
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(
            self.trees,
            min_samples_leaf=self.leaf_size,
            max_features=1 / 3,
            random_state=context.seed % 2**32,
        )
        return {"estimator": forest.fit(features, values)}

    def regressor(self, state: State) -> Regressor:
        """The mean and variance of the labels in an image's leaves, over all the trees."""
        forest = state["estimator"]
        return lambda features: self.smoothed_estimate(
            forest, *np.mean([_leaf_moments(tree, features) for tree in forest.estimators_], 0)
        )

    def votes(self, estimator: Any) -> float:
        """One for each tree."""
        return self.trees


@register("svm")
@dataclass(frozen=True)
class SupportVectorMachine(Estimator):
    """RBF support vector machine, with Platt scaling cross-validated on the training images."""

    targets = WHOLE_IMAGE_TARGETS
    summaries = {REGRESSION: "RBF support vector regression."}  # noqa: RUF012
    embeds_training_data = True
    c: PositiveFloat = searchable(
        3.0, "Penalty on margin violations (C, no unit). Larger regularises less.", log=(0.1, 100.0)
    )
    gamma: PositiveFloat = searchable(
        0.02,
        "Inverse squared width of the RBF kernel, on features whose mean variance is 1.",
        log=(0.001, 0.2),
    )

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """An `SVC`, calibrated on 2 to 5 folds, as many as the rarest class allows."""
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC

        folds = int(np.clip(np.bincount(labels).min(), 2, 5))
        return CalibratedClassifierCV(SVC(C=self.c, gamma=self.gamma), cv=folds, ensemble=False)

    def positive(self, state: State) -> Callable[[Tensor], Tensor]:
        """Platt's sigmoid of the machine's decision function."""
        (fitted,) = state["estimator"].calibrated_classifiers_
        decide, (platt,) = _kernel_machine(fitted.estimator), fitted.calibrators
        slope, offset = float(platt.a_), float(platt.b_)
        return lambda features: _log_sigmoid(-slope * decide(features) - offset)

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """An `SVR`, which ignores errors under a tenth of the labels' standard deviation."""
        from sklearn.svm import SVR

        return {"estimator": SVR(C=self.c, gamma=self.gamma, epsilon=0.1).fit(features, values)}

    def regressor(self, state: State) -> Regressor:
        """One spread for all images."""
        machine = _kernel_machine(state["estimator"])
        return lambda features: Estimate(machine(features))


@register("knn")
@dataclass(frozen=True)
class NearestNeighbours(Smoothed):
    """k nearest neighbours."""

    targets = WHOLE_IMAGE_TARGETS
    embeds_training_data = True
    neighbours: PositiveInt = searchable(
        15, "Number of nearest training images that vote.", log=(3, 100)
    )

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """An exact `KNeighborsClassifier`, with no more neighbours than training images."""
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(min(self.neighbours, len(labels)), algorithm="brute")

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """A `KNeighborsRegressor` of the labels and of their squares."""
        from sklearn.neighbors import KNeighborsRegressor

        nearest = KNeighborsRegressor(min(self.neighbours, len(values)), algorithm="brute")
        return {"estimator": nearest.fit(features, values.astype(float)[:, None] ** [1, 2])}

    def regressor(self, state: State) -> Regressor:
        """The mean and variance of the neighbours' labels."""
        nearest = state["estimator"]
        return lambda rows: self.smoothed_estimate(nearest, *nearest.predict(rows.numpy()).T)

    def votes(self, estimator: Any) -> float:
        """One for each neighbour."""
        return estimator.n_neighbors


@register("lr")
@dataclass(frozen=True)
class Logistic(Estimator):
    """Multinomial logistic regression.

    For a number it is ridge regression, as a Bayesian linear model: each weight's prior variance
    is `c` times the noise's variance, and the intercept's prior is flat.
    """

    targets = WHOLE_IMAGE_TARGETS
    summaries = {  # noqa: RUF012
        REGRESSION: "Bayesian ridge regression.",
        MULTILABEL: "Logistic regression for each label.",
    }
    c: PositiveFloat = searchable(
        1.0,
        "Inverse strength of the L2 penalty (C, no unit). Larger regularises less.",
        log=(1e-3, 100.0),
    )

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """A `LogisticRegression` with an L2 penalty."""
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(alpha=1 / self.c, max_iter=2000)

    def positive(self, state: State) -> Callable[[Tensor], Tensor]:
        """The sigmoid of a linear function."""
        fitted = state["estimator"]
        weights, intercept = torch.tensor(fitted.coef_[0]), float(fitted.intercept_[0])
        return lambda features: _log_sigmoid((features * weights).sum(1) + intercept)

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """The weights' posterior mean, and their covariance for a noise of variance 1."""
        rows = _with_ones(torch.tensor(features))
        penalty = torch.tensor([1 / self.c] * features.shape[1] + [0.0]).to(rows)
        covariance = torch.linalg.inv(rows.T @ rows + penalty.diag())
        mean = covariance @ (rows.T @ torch.tensor(values).to(rows))
        return {"posterior": {"mean": mean, "covariance": covariance}}

    def regressor(self, state: State) -> Regressor:
        """The posterior predictive distribution."""
        posterior = state.parts["posterior"]

        def estimate(features: Tensor) -> Estimate:
            rows = _with_ones(features.double())
            epistemic = (rows @ posterior["covariance"] * rows).sum(1)
            return Estimate((rows * posterior["mean"]).sum(1), epistemic=epistemic)

        return estimate


@register("dt")
@dataclass(frozen=True)
class DecisionTree(Smoothed):
    """Decision tree."""

    targets = WHOLE_IMAGE_TARGETS
    leaf_size: PositiveInt = searchable(10, _LEAF_SIZE, log=(2, 200))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """A `DecisionTreeClassifier`."""
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(min_samples_leaf=self.leaf_size, random_state=seed)

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """A `DecisionTreeRegressor`."""
        from sklearn.tree import DecisionTreeRegressor

        seed = context.seed % 2**32
        tree = DecisionTreeRegressor(min_samples_leaf=self.leaf_size, random_state=seed)
        return {"estimator": tree.fit(features, values)}

    def regressor(self, state: State) -> Regressor:
        """The mean and variance of the labels in an image's leaf."""
        tree = state["estimator"]
        return lambda features: self.smoothed_estimate(tree, *_leaf_moments(tree, features))

    def votes(self, estimator: Any) -> float:
        """The least size of a leaf. Its own size would overrate it, since splits seek purity."""
        return self.leaf_size


@register("nb")
@dataclass(frozen=True)
class NaiveBayes(Smoothed):
    """Gaussian naive Bayes."""

    targets = (CLASSIFICATION, MULTILABEL)
    smoothing: PositiveFloat = searchable(
        1e-6,
        "Added to every variance, as a share of the largest feature variance.",
        log=(1e-9, 1.0),
    )

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        """A `GaussianNB`."""
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB(var_smoothing=self.smoothing)

    def positive(self, state: State) -> Callable[[Tensor], Tensor]:
        """Bayes' rule on the two Gaussians, smoothed."""
        fitted, finish = state["estimator"], self.to_log_probabilities(state)
        means, variances = torch.tensor(fitted.theta_), torch.tensor(fitted.var_)
        constants = torch.tensor(fitted.class_prior_).log() - variances.log().sum(1) / 2

        def log_probability(features: Tensor) -> Tensor:
            distances = ((features[:, None] - means).square() / variances).sum(2)
            return finish((constants - distances / 2).softmax(1))[:, 1]

        return log_probability

    def votes(self, estimator: Any) -> float:
        """One for each training image."""
        return estimator.class_count_.sum()


def _leaf_moments(tree: Any, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the mean square of the training labels in each image's leaf."""
    leaves = tree.apply(features.numpy())
    mean = tree.tree_.value[leaves, 0, 0]
    return mean, tree.tree_.impurity[leaves] + mean**2


def _kernel_machine(fitted: Any) -> Callable[[Tensor], Tensor]:
    """An `SVR`'s prediction, or a binary `SVC`'s decision function."""
    support, weights = torch.tensor(fitted.support_vectors_), torch.tensor(fitted.dual_coef_[0])
    lengths, intercept = support.square().sum(1), float(fitted.intercept_[0])

    def decide(features: Tensor) -> Tensor:
        rows = features.double()
        distances = rows.square().sum(1, keepdim=True) - 2 * rows @ support.T + lengths
        return ((-fitted.gamma * distances).exp() * weights).sum(1) + intercept

    return decide


def _with_ones(rows: Tensor) -> Tensor:
    return torch.cat([rows, 0 * rows[:, :1] + 1], 1)
