"""Build one ONNX graph from functions of tensors."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor

from uqsweep.data.digest import digest_bytes
from uqsweep.orchestrator.export.tracing import NotTraceable, Trace, trace
from uqsweep.orchestrator.starting import collector_paused

OPSET = 18  # the lowest that torch exports, which onnxruntime has run since 1.14
_IR_VERSION = 8  # the file format that goes with that opset
MOST_BYTES = 2_000_000_000  # a protobuf file holds 2 GiB
# By their code and shapes. Converting is slow, and draws differ only in their constants.
_CONVERTED: dict[str, onnx.GraphProto] = {}


class Value(NamedTuple):
    """A tensor in the graph, and what it is for one example image."""

    name: str
    example: Tensor


class Graph:
    """The computation for one image. `model` repeats it over a batch."""

    def __init__(self, image: Tensor) -> None:
        self.image = Value("image", image)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._bytes = 0

    def call(self, function: Callable[..., Any], *values: Value) -> list[Value]:
        """Add what a function does to these values, and return its results."""
        examples = [value.example for value in values]
        traced = trace(function, examples)
        shapes = [(tensor.shape, tensor.dtype) for tensor in (*examples, *traced.constants)]
        if (key := f"{traced.module.code}{shapes}") not in _CONVERTED:
            _CONVERTED[key] = _converted(traced, examples)
        names = [*(value.name for value in values), *map(self._constant, traced.constants)]
        return list(map(Value, self.insert(_CONVERTED[key], names), traced.outputs))

    def insert(self, graph: onnx.GraphProto, inputs: Sequence[str]) -> list[str]:
        """Add a copy of another graph, and return the names of its outputs."""
        graph = compose.add_prefix_graph(graph, f"{len(self._nodes)}/")
        for given, own in zip(inputs, graph.input, strict=True):
            self._nodes.append(helper.make_node("Identity", [given], [own.name]))
        self._nodes += graph.node
        self._constants |= {tensor.name: tensor for tensor in graph.initializer}
        return [output.name for output in graph.output]

    def model(self, outputs: Mapping[str, Value], metadata: dict[str, str]) -> onnx.ModelProto:
        """A model whose input `images`, and each of these outputs, has a batch axis in front."""
        one = [_declared(*value) for value in (self.image, *outputs.values())]
        body = helper.make_graph(
            self._nodes, "image", one[:1], one[1:], [*self._constants.values()]
        )
        named = {"images": self.image, **outputs}
        many = [_declared(name, value.example, "batch") for name, value in named.items()]
        scan = helper.make_node("Scan", ["images"], list(outputs), body=body, num_scan_inputs=1)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", 3)]
        model = helper.make_model(
            helper.make_graph([scan], "uqsweep", many[:1], many[1:]),
            opset_imports=opsets[: 1 + any(node.domain for node in self._nodes)],
            ir_version=_IR_VERSION,
            producer_name="uqsweep",
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, tensor: Tensor) -> str:
        values = tensor.numpy()
        name = digest_bytes(f"{values.dtype}{values.shape}".encode() + values.tobytes())
        if name not in self._constants:
            self._bytes += values.nbytes
            if self._bytes > MOST_BYTES:
                raise NotTraceable("its draws' weights are over 2 GB, the most that one file holds")
            self._constants[name] = numpy_helper.from_array(values, name)
        return name


def _converted(traced: Trace, examples: Sequence[Tensor]) -> onnx.GraphProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    arguments = tuple(tensor.contiguous() for tensor in (*examples, *traced.constants))
    try:
        with warnings.catch_warnings(action="ignore"), _one_registry(), collector_paused():
            program: Any = torch.onnx.export(
                traced.module.eval(), arguments, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise NotTraceable(f"torch cannot convert one of its steps ({cause})") from error
    graph = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, which name this machine's files
    return graph


@cache
def _one_registry() -> Any:
    """A block in which torch reuses its table of ONNX operators, which is slow to build."""
    try:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        built = cache(ONNXRegistry.from_torchlib)
    except (ImportError, AttributeError):  # another torch, which then builds it for each call
        return nullcontext()
    return mock.patch.object(ONNXRegistry, "from_torchlib", staticmethod(built))


def _declared(name: str, example: Tensor, *leading: str) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(example.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, [*leading, *example.shape])
