"""The checks that every method must pass, a plugin's as much as a built-in one."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from uqsweep.methods.core.averaging import average, predict
from uqsweep.methods.core.context import Curve
from uqsweep.methods.core.draws import Draw
from uqsweep.methods.core.method import Method, run_fit
from uqsweep.methods.core.parts import StoredParts
from uqsweep.methods.core.registry import create, settings_of
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.testing.local import LocalFits, MemoryStorage

_CLASSES = 3
_QUICK_PARENTS: dict[str, dict[str, Any]] = {
    "sgd": {"epochs": 6, "batch_size": 32},
    "swag": {"epochs": 2, "samples": 2},
    "features": {"components": 8},
}


def check_method(
    method: Method, parent_settings: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """Fit a registered method on a toy problem. Raises AssertionError naming what it got wrong."""
    train, validation, unseen = (
        toy_images(count, seed) for seed, count in enumerate((192, 48, 48))
    )
    settings = {**_QUICK_PARENTS, **(parent_settings or {})}
    fits = LocalFits(ModelSpec("small", _CLASSES, 1, 16), train, validation, settings)
    state = run_fit(method, fits.context(method))
    trial = _Trial(method, fits, state, unseen, predict(state, unseen).probabilities)
    for problem in itertools.chain.from_iterable(check(trial) for check in _CHECKS):
        raise AssertionError(f"{method.name}: {problem}")


def toy_images(count: int, seed: int, size: int = 16, channels: int = 1) -> Images:
    """Noisy pictures whose class is the position of a bright band."""
    labels = np.arange(count) % _CLASSES
    band = (np.arange(size) * _CLASSES // size == labels[:, None])[:, :, None, None]
    noise = np.random.default_rng(seed).normal(100, 40, (count, size, size, channels))
    pixels = (noise + 40 * band).clip(0, 255).astype(np.uint8)
    return Images(pixels, np.arange(count), labels, channels, torch.device("cpu"))


@dataclass(frozen=True)
class _Trial:
    method: Method
    fits: LocalFits
    state: State
    images: Images
    probabilities: np.ndarray  # `predict` has already refused any that are not valid

    def is_repeated_by(self, state: State) -> bool:
        return np.array_equal(predict(state, self.images).probabilities, self.probabilities)


def _one_column_a_class(trial: _Trial) -> Iterator[str]:
    if trial.probabilities.shape[1] != _CLASSES:
        yield f"it gives {trial.probabilities.shape[1]} probabilities for {_CLASSES} classes"


def _better_than_chance(trial: _Trial) -> Iterator[str]:
    accuracy = (trial.probabilities.argmax(1) == trial.images.labels.numpy()).mean()
    if accuracy < 0.6:
        yield f"its accuracy on an easy problem is {accuracy:.2f}, too close to chance"


def _independent_of_batch(trial: _Trial) -> Iterator[str]:
    for rows in (np.array([7]), np.array([30, 3, 12, 0])):
        alone = predict(trial.state, trial.images.subset(rows)).probabilities
        if np.abs(alone - trial.probabilities[rows]).max() > 1e-4:
            yield "a prediction depends on its batch, or on noise that the seed does not fix"


def _batches_of_draws_change_nothing(trial: _Trial) -> Iterator[str]:
    def alone(draw: Draw) -> Draw:
        stage = draw.shared or (lambda images: images)
        return Draw(lambda images: draw.log_probabilities(stage(images)), draw.weight)

    if not trial.method.classical:
        one_by_one = average(map(alone, trial.state.draws(0)), trial.images).probabilities
        if np.abs(one_by_one - trial.probabilities).max() > 1e-4:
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
    _one_column_a_class,
    _better_than_chance,
    _independent_of_batch,
    _batches_of_draws_change_nothing,
    _survives_saving,
    _same_seed_same_result,
    _resumes_exactly,
)
