"""Units of work. A job's key hashes all that shapes its result, so equal keys run once."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.decoding.decode import RESIZE_VERSION
from uqsweep.data.digest import digest
from uqsweep.methods.core.method import Method
from uqsweep.methods.core.registry import method_class
from uqsweep.methods.core.settings import described, identifying
from uqsweep.methods.networks.architectures import PIXELS
from uqsweep.methods.networks.encoders import Encoder
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.views import View


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Rows of the decoded array. No file name reaches the workers or the store."""

    key: str
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    source: str  # the key of the array that `rows` index
    corruption: str = ""
    encodings: tuple["EncodeJob", ...] = ()  # if any, their features stand in for the pixels
    masks: str = ""  # in segmentation, the key of the array of masks, which `rows` index too

    @classmethod
    def of(
        cls, table: pd.DataFrame, labels: np.ndarray, source: str, masks: str = ""
    ) -> "ImageSet":
        """The images of a table, with their labels as `Task.labels` gives them."""
        groups = pd.factorize(table["group"])[0]
        key = digest(RESIZE_VERSION, table["content"].tolist(), labels.tolist(), groups.tolist())
        if masks:
            key = digest(key, table["mask_content"].tolist(), masks)
        return cls(key, table.index.to_numpy(), labels, groups, source, masks=masks)

    def subset(self, indices: np.ndarray) -> "ImageSet":
        """The images at these positions, which may repeat."""
        rows, labels, groups = (array[indices] for array in (self.rows, self.labels, self.groups))
        key = digest(self.key, indices.tolist())
        return replace(self, key=key, rows=rows, labels=labels, groups=groups)

    def under(self, corruption: str) -> "ImageSet":
        """The same images with a corruption, such as `blur-2`."""
        return replace(self, key=digest(self.key, corruption), corruption=corruption)


@dataclass(frozen=True, eq=False)
class EncodeJob:
    """Pass some images through a frozen encoder, for every task, seed and method to share."""

    encoder: Encoder
    images: ImageSet
    view: View = View()
    effort = 1.0
    needs = ()
    runs_network = True

    @cached_property
    def key(self) -> str:
        """A hash of the weights, the preprocessing and the pixels."""
        view = [] if self.view == View() else [asdict(self.view)]
        return digest("encode", described(self.encoder), self.images.key, *view)

    @property
    def label(self) -> str:
        """Its name in progress lines and failures."""
        return f"encoding of {len(self.images.rows):,} images by {self.encoder.backbone.model}"


@dataclass(frozen=True, eq=False)
class FitJob:
    """Fit one method with one seed, after its parents."""

    method: str
    version: str
    settings: dict[str, Any]
    problem: ModelSpec
    train: ImageSet
    validation: ImageSet
    seed: int
    parents: tuple["FitJob", ...]
    projection: "FitJob | None"  # reduces a frozen backbone's features to the method's input
    # The fields below do not affect the result, so they are not in the key.
    label: str
    classical: bool
    instance: Method = field(repr=False)

    def __getstate__(self) -> dict[str, Any]:
        # A worker builds the method from its name; a plugin's class would not unpickle there.
        return {name: value for name, value in vars(self).items() if name != "instance"}

    @property
    def effort(self) -> float:
        """Its rough cost, in training epochs."""
        return self.instance.effort() * (self.labels_an_image if self.classical else 1)

    @property
    def labels_an_image(self) -> int:
        """How many labels each image has. A classical method fits a model for each."""
        return math.prod(self.train.labels.shape[1:])

    @cached_property
    def key(self) -> str:
        """A hash of all that affects the result. Fields added since a release do not change it."""
        settings = identifying(method_class(self.method), self.settings)
        problem = described(self.problem)
        return digest(
            "fit",
            [self.method, self.version, settings, problem, self.seed],
            [self.train.key, self.validation.key],
            [fit.key for fit in (*self.parents, self.projection) if fit],
        )

    @property
    def needs(self) -> tuple["Job", ...]:
        """The jobs that must finish first."""
        return *self.parents, *filter(None, [self.projection]), *self.train.encodings

    @property
    def runs_network(self) -> bool:
        """Whether it passes images through a network, and so gains from a GPU."""
        return not self.classical and self.problem.arch != PIXELS


@dataclass(frozen=True, eq=False)
class ReduceJob:
    """The features of some images, which every classical method then predicts from."""

    fit: FitJob
    images: ImageSet
    effort = 0.2

    @cached_property
    def key(self) -> str:
        """A hash of the fit and the images."""
        return digest("reduce", self.fit.key, self.images.key)

    @property
    def needs(self) -> tuple["Job", ...]:
        """The jobs that must finish first."""
        return self.fit, *self.images.encodings

    @property
    def label(self) -> str:
        """Its name in progress lines and failures."""
        return f"extraction of {self.fit.label}"

    @property
    def runs_network(self) -> bool:
        """Whether the features come from a network."""
        return self.fit.runs_network


@dataclass(frozen=True, eq=False)
class NoveltyJob(ReduceJob):
    """The distances of some images from the training images, and whether each is blank."""

    @cached_property
    def key(self) -> str:
        """A hash of the fit and the images."""
        return digest("novelty", self.fit.key, self.images.key)

    @property
    def label(self) -> str:
        """Its name in progress lines and failures."""
        return f"scoring of {self.fit.label}"


@dataclass(frozen=True, eq=False)
class PredictJob:
    """Average one fit's draws over some images."""

    fit: FitJob
    images: ImageSet
    views: tuple[ImageSet, ...] = ()  # behind an encoder, the images in each of the method's views

    @cached_property
    def key(self) -> str:
        """A hash of the fit and the images."""
        return digest("predict", self.fit.key, self.images.key)

    @cached_property
    def needs(self) -> tuple["Job", ...]:
        """The fit, and for a classical method the images' features."""
        if self.fit.classical:
            return self.fit, ReduceJob(self.fit.parents[0], self.images)
        return self.fit, *(job for seen in self.views or [self.images] for job in seen.encodings)

    @property
    def label(self) -> str:
        """Its name in progress lines and failures."""
        return f"prediction by {self.fit.label}"

    @property
    def effort(self) -> float:
        """Its rough cost, in training epochs."""
        # A forward pass costs about a quarter of a training step.
        one_pass = len(self.images.rows) / len(self.fit.train.rows) / 4
        return one_pass * (self.draws if self.runs_network else 1)

    @property
    def draws(self) -> int:
        """About how many draws it averages."""
        return self._draws(self.fit)

    def _draws(self, fit: FitJob) -> int:
        own = fit.settings.get("samples") or len(fit.instance.views())
        return own or max(1, sum(map(self._draws, fit.parents)))

    @property
    def runs_network(self) -> bool:
        """Whether the draws are networks."""
        return self.fit.runs_network


@dataclass(frozen=True, eq=False)
class OutlineJob(PredictJob):
    """Average one fit's maps and keep their figures against the masks."""

    # The job on the validation images, which fits the temperature. None if this is that job.
    validation: "OutlineJob | None" = None

    @cached_property
    def key(self) -> str:
        """A hash of the fit and the images."""
        return digest("outline", self.fit.key, self.images.key, self.validation is None)

    @cached_property
    def needs(self) -> tuple["Job", ...]:
        """Those of any prediction, and the job on the validation images."""
        return *super().needs, *filter(None, [self.validation])


Job = EncodeJob | FitJob | ReduceJob | PredictJob


def fit_of(job: FitJob | ReduceJob | PredictJob) -> FitJob:
    """The job itself if it is a fit, else the fit that it applies."""
    return job if isinstance(job, FitJob) else job.fit


def with_ancestors(*jobs: Job) -> dict[str, Job]:
    """The distinct jobs and all they need, by key, each after those it needs."""
    found: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.key not in found:
            for needed in job.needs:
                visit(needed)
            found[job.key] = job

    for job in jobs:
        visit(job)
    return found


def lineage(fit: FitJob) -> Iterator[FitJob]:
    """The fits that this one builds on, each after its parents, and then itself."""
    return (job for job in with_ancestors(fit).values() if isinstance(job, FitJob))
