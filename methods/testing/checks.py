"""The checks that every method must pass, a plugin's as much as a built-in one."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from uqsweep.methods.core.averaging import Prediction, average, predict
from uqsweep.methods.core.context import Curve
from uqsweep.methods.core.draws import Draw
from uqsweep.methods.core.method import Method, run_fit
from uqsweep.methods.core.parts import StoredParts
from uqsweep.methods.core.registry import create, settings_of
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.targets import target_of
from uqsweep.methods.testing.local import LocalFits, MemoryStorage
from uqsweep.methods.testing.toys import TOYS, toy_images

__all__ = ["check_method", "check_on", "toy_images"]

_QUICK_PARENTS: dict[str, dict[str, Any]] = {
    "sgd": {"epochs": 6, "batch_size": 32},
    "swag": {"epochs": 2, "samples": 2},
    "features": {"components": 8},
}


def check_method(
    method: Method, parent_settings: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """Fit a registered method on a toy problem of each kind in its `targets`.

    Raises AssertionError naming what it got wrong.
    """
    if not method.targets or not set(method.targets) <= set(TOYS):
        raise AssertionError(f"{method.name}: targets must be a tuple of {', '.join(TOYS)}")
    for kind in method.targets:
        check_on(kind, method, parent_settings)


def check_on(
    kind: str, method: Method, parent_settings: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """`check_method` for one kind of label."""
    toy = TOYS[kind]
    train, validation, unseen = (toy.images(n, seed) for seed, n in enumerate((192, 48, 48)))
    settings = {**_QUICK_PARENTS, **(parent_settings or {})}
    fits = LocalFits(toy.problem, train, validation, settings)
    state = run_fit(method, fits.context(method))
    trial = _Trial(method, fits, state, unseen, predict(state, unseen))
    where = "" if len(method.targets) == 1 else f" ({kind})"
    for problem in itertools.chain.from_iterable(check(trial) for check in _CHECKS):
        raise AssertionError(f"{method.name}: {problem}{where}")


@dataclass(frozen=True)
class _Trial:
    method: Method
    fits: LocalFits
    state: State
    images: Images
    prediction: Prediction  # `predict` has already refused any draw that is not valid

    def is_repeated_by(self, state: State) -> bool:
        return self.distance_from(predict(state, self.images)) == 0

    def distance_from(self, other: Prediction, rows: np.ndarray | slice = slice(None)) -> float:
        """The largest difference in any array, relative to its size where that is above 1."""
        return max(
            (np.abs(other.arrays[name] - values[rows]) / np.maximum(1, np.abs(values).max())).max()
            for name, values in self.prediction.arrays.items()
        )


def _learns_the_toy(trial: _Trial) -> Iterator[str]:
    labels = np.concatenate([labels for _, labels in trial.images.batches()])
    return TOYS[trial.state.problem.target].faults(trial.prediction, labels)


def _independent_of_batch(trial: _Trial) -> Iterator[str]:
    for rows in (np.array([7]), np.array([30, 3, 12, 0])):
        if trial.distance_from(predict(trial.state, trial.images.subset(rows)), rows) > 1e-4:
            yield "a prediction depends on its batch, or on noise that the seed does not fix"


def _batches_of_draws_change_nothing(trial: _Trial) -> Iterator[str]:
    def alone(draw: Draw) -> Draw:
        stage = draw.shared or (lambda images: images)
        return Draw(lambda images: draw.log_probabilities(stage(images)), draw.weight)

    if not trial.method.classical:
        one_by_one = map(alone, trial.state.draws(0))
        found = average(one_by_one, trial.images, target_of(trial.state.problem))
        if trial.distance_from(found) > 1e-4:
            yield "making a draw changes earlier ones with a shared stage; give each its own values"


def _survives_saving(trial: _Trial) -> Iterator[str]:
    def reloaded(state: State) -> State:
        assert isinstance(state.parts, StoredParts)
        files = {file: state.parts.read(file) for file in state.parts.files.values()}
        return replace(
            state,
            method=create(state.method.name, settings_of(state.method)),
            parts=StoredParts(dict(state.parts.files), files.__getitem__),
            parents=[reloaded(parent) for parent in state.parents],
        )

    try:
        same = trial.is_repeated_by(reloaded(trial.state))
    except AttributeError:
        same = False
    if not same:
        yield "it predicts differently once saved and loaded; return all it needs from fit"


def _same_seed_same_result(trial: _Trial) -> Iterator[str]:
    if not trial.is_repeated_by(run_fit(trial.method, trial.fits.context(trial.method))):
        yield "two fits with one seed differ; draw from torch's generator or from context.seed"


class _Interrupted(BaseException):
    pass


@dataclass
class _InterruptingStorage(MemoryStorage):
    """Interrupts the fit once, after the work of an epoch and before that epoch's checkpoint."""

    dies_in_epoch: int = 0

    def checkpoint_due(self) -> bool:
        return True

    def report(self, curve: Curve) -> None:
        if len(curve) == self.dies_in_epoch:
            self.dies_in_epoch = 0
            raise _Interrupted


def _resumes_exactly(trial: _Trial) -> Iterator[str]:
    storage = _InterruptingStorage(dies_in_epoch=max(2, getattr(trial.method, "epochs", 0)))
    try:
        run_fit(trial.method, replace(trial.fits.context(trial.method), storage=storage))
    except _Interrupted:
        resumed = run_fit(trial.method, replace(trial.fits.context(trial.method), storage=storage))
        if not trial.is_repeated_by(resumed):
            yield "an interrupted fit ends differently; pass all the loop changes to context.epochs"


_CHECKS = (
    _learns_the_toy,
    _independent_of_batch,
    _batches_of_draws_change_nothing,
    _survives_saving,
    _same_seed_same_result,
    _resumes_exactly,
)
