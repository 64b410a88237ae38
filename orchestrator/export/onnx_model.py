"""`model.onnx`: a whole exported model, from pixels to the referral, checked against torch."""

import json
import os
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqsweep.data.decoding.resizing import resizing_text
from uqsweep.data.errors import InputError
from uqsweep.methods.classical.features import reducer
from uqsweep.methods.classical.novelty import is_blank
from uqsweep.methods.classical.projection import projector
from uqsweep.methods.core.draws import Draw
from uqsweep.methods.core.map_averaging import all_aleatoric
from uqsweep.methods.core.registry import method_class
from uqsweep.methods.networks.targets import target_of
from uqsweep.methods.networks.views import View
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.export.examples import example_pixels
from uqsweep.orchestrator.export.model import NOVELTY_COLUMN, Model
from uqsweep.orchestrator.export.onnx_graph import OPSET, Graph, Value
from uqsweep.orchestrator.export.targets.base import Said
from uqsweep.orchestrator.export.tracing import NotTraceable
from uqsweep.orchestrator.scoring.decisions import Array
from uqsweep.orchestrator.scoring.targets import Arrays
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.worker.encoding import loaded_encoder
from uqsweep.orchestrator.worker.execution import draw_seed

TOLERANCE = 1e-4  # in a probability, or in standard deviations of a numeric label
# ONNX computes features in float32. That is enough to flip a tree's branch or a nearest neighbour.
_SMOOTH_CLASSICAL = ("lr", "nb", "svm")


def onnx_file(description: Description, store: Store, data: str) -> bytes:
    """The content of `model.onnx`, once it agrees with torch on a sample of `data`."""
    model = Model(description, store, torch.device("cpu"))
    if model.features:
        raise InputError("ONNX is for models that take images. Leave out --onnx.")
    examples = example_pixels(data, model.size, model.channels)
    name = model.state.method.name
    if method_class(name).classical and name not in _SMOOTH_CLASSICAL:
        raise InputError(
            f"{name} has no ONNX form that is sure to give the same probabilities. Leave out "
            "--onnx, or pass --method with a neural method or one of "
            f"{', '.join(_SMOOTH_CLASSICAL)}."
        )
    try:
        with sdpa_kernel(SDPBackend.MATH):
            content = _built(model, torch.tensor(examples[0]))
        _check(content, model, examples)
    except NotTraceable as error:
        raise InputError(
            f"Cannot write {name} on {model.state.problem.arch} as ONNX: {error}. Leave out "
            "--onnx, or choose another --method or --arch."
        ) from error
    return content


def _built(model: Model, example: Tensor) -> bytes:
    graph, description = Graph(example), model.description
    (images,) = graph.call(lambda image: image.permute(2, 0, 1)[None].float() / 255, graph.image)
    seen = {View(): images}
    if encoder := model.state.problem.encoder:
        module = loaded_encoder(encoder, model.store, model.state.device)
        for view in dict.fromkeys([View(), *model.views]):
            viewed = images if view == View() else graph.call(view, images)[0]
            (seen[view],) = graph.call(lambda batch: module(batch).reshape(1, -1, 1, 1), viewed)
    distances = graph.call(model.distances, seen[View()]) if model.distances else []
    if model.projection:
        seen = {view: graph.call(projector(model.projection), x)[0] for view, x in seen.items()}
    inputs = seen[View()]
    if model.views:
        (inputs,) = graph.call(
            lambda *each: torch.cat(each, 2), *map(seen.__getitem__, model.views)
        )
    state: Any = model.state
    if method_class(state.method.name).classical:
        (inputs,) = graph.call(reducer(state.parents[0], torch.float32), inputs)
    average = _estimated if "estimator" in state.parts else _averaged

    def decided(mean: Tensor, batch: Tensor, distances: Tensor | None = None) -> list[Tensor]:
        novelty = None if distances is None else distances[:, NOVELTY_COLUMN]
        arrays = target_of(state.problem).summary(mean)
        found.update(_outputs(description, arrays, novelty, is_blank(batch), torch))
        if "probabilities" in found:
            found["probabilities"] = found["probabilities"].float()
        return [output[0] for output in found.values()]

    found: dict[str, Tensor] = {}
    outputs = graph.call(decided, average(graph, model, inputs), images, *distances)
    metadata = {
        "classes": json.dumps(description.classes),
        "reasons": json.dumps(description.exporter.reasons),
        "resizing": resizing_text(model.size, state.problem.resizing),
    }
    return graph.model(dict(zip(found, outputs, strict=True)), metadata).SerializeToString()


def _averaged(graph: Graph, model: Model, inputs: Value) -> Value:
    """The weighted mean of the draws' moments."""
    target, weights = target_of(model.state.problem), 0.0

    def added(draw: Draw, total: Tensor, batch: Tensor) -> Tensor:
        weight = torch.tensor(draw.weight, dtype=torch.float64)
        return total + weight * target.moments(draw.log_probabilities(batch))

    (total,) = graph.call(lambda image: image[:1, 0, :1].double() * 0, graph.image)
    staged, stage, of_noise = inputs, None, True
    for draw in model.state.draws(draw_seed(model.description.fit)):
        if draw.shared != stage:
            stage = draw.shared
            staged = inputs if stage is None else graph.call(stage, inputs)[0]
        (total,), weights = graph.call(partial(added, draw), total, staged), weights + draw.weight
        of_noise &= draw.of_noise
    (mean,) = graph.call(lambda sums: sums / torch.tensor(weights, dtype=torch.float64), total)
    return graph.call(partial(all_aleatoric, target=target), mean)[0] if of_noise else mean


def _estimated(graph: Graph, model: Model, inputs: Value) -> Value:
    """The moments of a scikit-learn classifier's one draw."""
    with warnings.catch_warnings(action="ignore"):  # about skl2onnx's own imports
        from skl2onnx import to_onnx

    state: Any = model.state
    estimator, target = state["estimator"], target_of(state.problem)
    (features,) = graph.call(lambda batch: batch.float(), inputs)
    example = features.example.numpy()
    opsets = {"": OPSET, "ai.onnx.ml": 3}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        converted = to_onnx(estimator, example, options={"zipmap": False}, target_opset=opsets)
    name = graph.insert(converted.graph, [features.name])[1]
    found = Value(name, torch.tensor(estimator.predict_proba(example), dtype=torch.float32))
    finish = state.method.to_log_probabilities(state)
    return graph.call(lambda p: target.moments(finish(p.double())), found)[0]


def _outputs(
    description: Description, arrays: Arrays, novelty: Array, blank: Array, xp: Any
) -> dict[str, Array]:
    """The file's outputs by name, in torch for its graph and in NumPy for the check."""
    said = Said(arrays, novelty, blank)
    outputs, decided = description.exporter.outputs(description.fitted, said, xp)
    outputs |= {"refer": decided.refer, "reasons": decided.failed}
    return outputs | ({"novelty": novelty} if description.novelty_fit else {})


def _check(content: bytes, model: Model, examples: np.ndarray) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or else it reports to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        found = dict(zip(names, session.run(None, {"images": examples}), strict=True))
    except Exception as error:  # onnxruntime's errors share no narrower type
        raise NotTraceable(f"onnxruntime cannot run it ({str(error)[:200]})") from error
    average, novelty, blank = model.outputs(examples)
    tolerance = TOLERANCE * model.state.problem.label_scale[1]
    wider = {"novelty": (1e-3, 0.0), **model.description.exporter.tolerances}
    for name, values in _outputs(model.description, average.arrays, novelty, blank, np).items():
        is_number = values.dtype.kind == "f"
        close = wider.get(name, (0.0, tolerance * is_number))
        # Made-up images can sit on a tie that is referred either way, so only numbers must agree.
        matters = is_number or name.startswith("refer")
        if matters and not np.allclose(found[name], values, *close):
            raise NotTraceable(f"its output `{name}` would differ from torch's")
