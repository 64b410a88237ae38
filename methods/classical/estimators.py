"""The classical methods that scikit-learn provides. It is imported late, to plan quickly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from uqsweep.methods.classical.base import Estimator
from uqsweep.methods.core import register, searchable


@register("rf")
@dataclass(frozen=True)
class RandomForest(Estimator):
    """Random forest."""

    trees: PositiveInt = 300
    leaf_size: PositiveInt = searchable(2, log=(1, 20))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(
            self.trees, min_samples_leaf=self.leaf_size, random_state=seed
        )


@register("svm")
@dataclass(frozen=True)
class SupportVectorMachine(Estimator):
    """RBF support vector machine, with Platt scaling cross-validated on the training images."""

    embeds_training_data = True
    c: PositiveFloat = searchable(3.0, log=(0.1, 100.0))
    gamma: PositiveFloat = searchable(0.02, log=(0.001, 0.2))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC

        folds = int(np.clip(np.bincount(labels).min(), 2, 5))
        return CalibratedClassifierCV(SVC(C=self.c, gamma=self.gamma), cv=folds, ensemble=False)


@register("knn")
@dataclass(frozen=True)
class NearestNeighbours(Estimator):
    """k nearest neighbours."""

    embeds_training_data = True
    neighbours: PositiveInt = searchable(15, log=(3, 100))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(min(self.neighbours, len(labels)), algorithm="brute")


@register("lr")
@dataclass(frozen=True)
class Logistic(Estimator):
    """Multinomial logistic regression."""

    c: PositiveFloat = searchable(1.0, log=(1e-3, 100.0))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=self.c, max_iter=2000)


@register("dt")
@dataclass(frozen=True)
class DecisionTree(Estimator):
    """Decision tree."""

    leaf_size: PositiveInt = searchable(10, log=(2, 200))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(min_samples_leaf=self.leaf_size, random_state=seed)


@register("nb")
@dataclass(frozen=True)
class NaiveBayes(Estimator):
    """Gaussian naive Bayes."""

    smoothing: PositiveFloat = searchable(1e-6, log=(1e-9, 1.0))

    def estimator(self, labels: np.ndarray, seed: int) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB(var_smoothing=self.smoothing)
