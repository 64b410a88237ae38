"""Run one job. A plain function, so that a method can be debugged and timed without Ray."""

import errno
import io
import traceback
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from pydantic import TypeAdapter

from uqsweep.methods.classical.features import reduce_images
from uqsweep.methods.classical.novelty import DISTANCES, is_blank, scorer
from uqsweep.methods.classical.projection import projected
from uqsweep.methods.core.averaging import Prediction, predict
from uqsweep.methods.core.context import Context
from uqsweep.methods.core.diagnostics import LEAST_DRAWS, effective_sample_size, split_rhat
from uqsweep.methods.core.draws import Diverged
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.core.parts import StoredParts
from uqsweep.methods.core.randomness import derived_seed
from uqsweep.methods.core.registry import create, restored
from uqsweep.methods.core.settings import earlier_values
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import EncodedImages, FeatureRows, Images, Inputs
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.precision import tf32_convolutions
from uqsweep.methods.networks.views import EncodedViews
from uqsweep.orchestrator.planning.jobs import (
    EncodeJob,
    FitJob,
    ImageSet,
    Job,
    NoveltyJob,
    OutlineJob,
    PredictJob,
    ReduceJob,
)
from uqsweep.orchestrator.scoring.outlines.measuring import measured_in_parts
from uqsweep.orchestrator.storage.checksums import Damaged
from uqsweep.orchestrator.storage.store import Failure, Record, Store
from uqsweep.orchestrator.worker.encoding import run_encode_job, stored_features
from uqsweep.orchestrator.worker.job_storage import JobStorage
from uqsweep.orchestrator.worker.pixels import Pixels

_MOST_PROJECTED_SETS = 16
_MODEL_SPEC = TypeAdapter(ModelSpec)


@dataclass(frozen=True)
class WorkerRuntime:
    """What a worker runs jobs with: the store, the images and a device."""

    store: Store
    pixels: Pixels
    device: torch.device
    checkpoint_seconds: float = 30.0
    # Hundreds of short jobs take the same few sets.
    _projected: dict[tuple[str, str], Images] = field(default_factory=dict)

    def images(self, chosen: ImageSet, fit: FitJob) -> Images:
        """The images as a fit takes them, on this worker's device: pixels, or cached features."""
        if fit.projection is None and chosen.encodings:
            return self._encoded(chosen)
        if fit.projection is None:
            return self.decoded(chosen, fit.problem.channels)
        if (key := (fit.projection.key, chosen.key)) not in self._projected:
            if len(self._projected) >= _MOST_PROJECTED_SETS:
                self._projected.clear()
            projection = load_state(self.store, fit.projection.key, self.device)
            self._projected[key] = projected(projection, self.images(chosen, fit.projection))
        return self._projected[key]

    def decoded(self, chosen: ImageSet, channels: int) -> Images:
        """The images' own pixels."""
        array, rows = self.pixels.of(chosen)
        masks = self.pixels.masks_of(chosen)
        return Images(array, rows, chosen.labels, channels, self.device, chosen.groups, masks)

    def _encoded(self, chosen: ImageSet) -> EncodedImages:
        features, rows = stored_features(chosen, self.store)
        masks = self.pixels.masks_of(chosen)
        return EncodedImages(features, rows, chosen.labels, 0, self.device, chosen.groups, masks)

    def predict(self, state: State, job: PredictJob) -> Prediction:
        """The job's model average, or for masks each image's figures; see `measured_in_parts`."""
        if not job.images.masks:
            return self._average(state, job)
        needed = job.validation if isinstance(job, OutlineJob) else None
        earlier = read_arrays(self.store, needed.key) if needed else None

        def part(chosen: np.ndarray) -> tuple[Prediction, np.ndarray]:
            images, views = job.images.subset(chosen), tuple(v.subset(chosen) for v in job.views)
            masks = self.pixels.masks_of(images)
            assert masks
            return self._average(state, PredictJob(job.fit, images, views)), masks.array[masks.rows]

        with_pictures = bool(needed) and not job.images.corruption
        return measured_in_parts(part, len(job.images.rows), state.problem, earlier, with_pictures)

    def _average(self, state: State, job: PredictJob) -> Prediction:
        inputs: Inputs  # a classical method reads the features of its `ReduceJob`
        if job.fit.classical:
            features = read_arrays(self.store, job.needs[1].key)["features"]
            inputs = FeatureRows(torch.tensor(features))
        elif job.views:
            inputs = EncodedViews([self.images(view, job.fit) for view in job.views])
        else:
            inputs = self.images(job.images, job.fit)
        return predict(state, inputs, draw_seed(job.fit.key))

    def context(self, job: FitJob, storage: JobStorage) -> Context:
        """What a method's `fit` is given, with its parents loaded."""
        return Context(
            problem=job.problem,
            train=self.images(job.train, job),
            validation=self.images(job.validation, job),
            parents=[load_state(self.store, parent.key, self.device) for parent in job.parents],
            seed=job.seed,
            device=self.device,
            storage=storage,
        )


def run_job(job: Job, runtime: WorkerRuntime) -> None:
    """Run a job whose needs are in the store, and commit its result."""
    if runtime.store.exists(f"records/{job.key}/record.json"):
        return
    storage = JobStorage(runtime.store, job.key, runtime.checkpoint_seconds)
    if isinstance(job, EncodeJob):
        record = run_encode_job(job, runtime.decoded(job.images, 3), runtime.store, storage)
    elif isinstance(job, FitJob):
        record = _fit(job, runtime, storage)
    elif isinstance(job, NoveltyJob):
        record = _novelty(job, runtime, storage)
    elif isinstance(job, ReduceJob):
        record = _reduce(job, runtime, storage)
    else:
        record = _predict(job, runtime, storage)
    runtime.store.commit(job.key, record, [need.key for need in job.needs])


def attempt_job(job: Job, runtime: WorkerRuntime) -> Failure | None:
    """Run a job, and return its failure instead of raising it."""
    try:
        run_job(job, runtime)
    except (Exception, SystemExit) as error:
        # If another attempt finished first, it deleted this one's files: that is no failure.
        if not runtime.store.exists(f"records/{job.key}/record.json"):
            return failure_from(error)
    return None


def failure_from(error: BaseException) -> Failure:
    """Describe an exception, and tell which kind of failure it is."""
    failure = Failure(
        kind="error",
        error=type(error).__name__,
        message=" ".join(str(error).split())[:500],
        traceback="".join(traceback.format_exception(error)),
    )
    if isinstance(error, Diverged):
        failure.kind = "diverged"
    elif isinstance(error, Damaged):
        failure.kind = "damaged"
    elif isinstance(error, torch.OutOfMemoryError):
        failure.kind = "gpu memory"
    elif isinstance(error, torch.AcceleratorError) or "CUDA error" in failure.message:
        failure.kind = "cuda"
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        failure.kind = "disk full"
    return failure


def load_state(store: Store, key: str, device: torch.device) -> State:
    """A finished fit and its parents, whose parts are read when they are used."""
    record = store.record(key)
    return State(
        method=restored(record.method, record.settings),
        problem=stored_spec(record),
        parts=StoredParts(record.files, store.read),
        parents=[load_state(store, parent, device) for parent in record.parents],
        device=device,
    )


def stored_spec(record: Record) -> ModelSpec:
    """The model that a fit's record describes."""
    return _MODEL_SPEC.validate_python(earlier_values(ModelSpec) | record.problem)


def image_channels(problem: ModelSpec) -> int:
    """The channels of the images that the whole model takes. A frozen encoder takes colour."""
    return 3 if problem.encoder else problem.channels


def draw_seed(fit_key: str) -> int:
    """The same for every image set, so that all are scored by the same draws."""
    return derived_seed(fit_key, "draws")


def read_arrays(store: Store, key: str) -> dict[str, np.ndarray]:
    """The arrays that any job but a fit or an encoding stored."""
    return dict(np.load(io.BytesIO(store.read(store.record(key).files["arrays"]))))


def _fit(job: FitJob, runtime: WorkerRuntime, storage: JobStorage) -> Record:
    context = runtime.context(job, storage)
    method = create(job.method, job.settings)
    run_fit(method, context)
    return Record(
        seconds=storage.seconds,
        files=context.files,
        method=job.method,
        version=job.version,
        settings=job.settings,
        problem=asdict(job.problem),
        parents=[parent.key for parent in job.parents],
        projection=job.projection.key if job.projection else "",
        notes=context.notes,
        embeds_training_data=method.embeds_training_data,
        curve=context.curve,
    )


def _reduce(job: ReduceJob, runtime: WorkerRuntime, storage: JobStorage) -> Record:
    state = load_state(runtime.store, job.fit.key, runtime.device)
    features = reduce_images(state, runtime.images(job.images, job.fit))
    return _record_arrays(storage, {}, features=features.numpy())


@torch.no_grad()
def _novelty(job: NoveltyJob, runtime: WorkerRuntime, storage: JobStorage) -> Record:
    score = scorer(load_state(runtime.store, job.fit.key, runtime.device))
    pixels = runtime.decoded(job.images, image_channels(job.fit.problem))
    with tf32_convolutions(False):
        batches = runtime.images(job.images, job.fit).batches()
        distances = torch.cat([score(batch) for batch, _ in batches]).cpu().double().numpy()
    blank = torch.cat([is_blank(batch) for batch, _ in pixels.batches()]).cpu().numpy()
    columns = dict(zip(DISTANCES, distances.T, strict=True))
    return _record_arrays(storage, {}, blank=blank, **columns)


def _predict(job: PredictJob, runtime: WorkerRuntime, storage: JobStorage) -> Record:
    state = load_state(runtime.store, job.fit.key, runtime.device)
    prediction = runtime.predict(state, job)
    shapes = {values.shape[1:] for values in prediction.arrays.values()}
    if not job.images.masks and shapes - {(), (state.problem.classes,)}:
        raise ValueError(f"a draw must give {state.problem.classes} columns, one for each class")
    return _record_arrays(storage, _diagnostics(prediction), **prediction.arrays)


def _diagnostics(prediction: Prediction) -> dict[str, float]:
    found = {"draws": float(prediction.draws)}
    traces = prediction.traces
    if traces is not None and traces.shape[1] >= LEAST_DRAWS:
        for name, values in (("ess", effective_sample_size(traces)), ("rhat", split_rhat(traces))):
            if len(defined := values[np.isfinite(values)]):
                found[name] = float(np.median(defined))
    return found


def _record_arrays(
    storage: JobStorage, diagnostics: dict[str, float], **arrays: np.ndarray
) -> Record:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    file = storage.write("arrays.npz", buffer.getvalue())
    return Record(seconds=storage.seconds, files={"arrays": file}, figures=diagnostics)
