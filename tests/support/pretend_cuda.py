"""A pretend GPU: arithmetic runs on the CPU, and CUDA's rules about devices are enforced.

    with pretend_cuda() as gpu:
        network = build_network(spec, CUDA)
        network(torch.rand(2, 1, 16, 16))  # raises: the images are on the CPU
    assert gpu.kernels["convolution"]      # shows that work was done on the device

Each tensor's memory carries a label, which its views share. One torch mode answers what Python
code asks about devices. Another checks every kernel, including those of the backward pass.

It cannot show CUDA's rounding, random numbers, memory limits, missing kernels or bfloat16
autocast. Torch has no public way to do this, so an upgrade of torch may need changes here.
"""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CUDA = torch.device("cuda", 0)
# The label of a tensor that torch made for itself, where we cannot see which device it asked for.
_EITHER = "either"
# Their integer and boolean arguments may stay on the CPU.
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Like pointwise kernels, they accept a CPU tensor with no dimensions in place of a number.
_TAKE_SCALARS = {"fill_", "masked_fill", "masked_fill_", "_foreach_mul_", *_INDEXING}


@contextmanager
def pretend_cuda(memory=24e9):
    """Make `CUDA` a usable device. Yields an object whose `kernels` counts those run on it.

    `memory` is the size in bytes that the card reports. `torch.cuda.is_available` is unchanged.
    Neither the card nor the CPU has bfloat16, so that their results can be compared.
    """
    card = SimpleNamespace(total_memory=memory)
    with (
        mock.patch("torch.cuda.get_device_properties", return_value=card),
        mock.patch("torch.cuda.is_bf16_supported", return_value=False),
        cpu_without_bfloat16(),
        # laplace-torch's Kronecker backend makes a generator on the network's device.
        mock.patch("curvlinops.kfac.Generator", side_effect=lambda device: torch.Generator()),
        _Placement(),
        _Rules() as rules,
    ):
        yield rules


def cpu_without_bfloat16():
    return mock.patch("uqsweep.methods.networks.precision._cpu_has_bfloat16", return_value=False)


class _Placement(TorchFunctionMode):
    """Labels the tensors that Python code makes or moves, and reports their pretend device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        attribute = getattr(function, "__self__", None)
        if attribute is Tensor.device and _place(args[0]) == "cuda":
            return CUDA
        if attribute is Tensor.is_cuda:
            return _place(args[0]) == "cuda"
        if function in (Tensor.numpy, Tensor.__array__) and _place(args[0]) == "cuda":
            if not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
        elif function in (Tensor.cpu, Tensor.cuda):
            return _moved(args[0], function.__name__)
        elif function is Tensor.to:
            return _to(*args, **kwargs)
        elif kwargs.get("device") is not None:
            return _made_on(torch.device(kwargs["device"]).type, function, args, kwargs)

        result = function(*args, **kwargs)
        if function is Tensor.new_tensor:
            _label(result, _place(args[0]))
        elif isinstance(result, Tensor) and not _tensors([args, kwargs]):
            _label(result, "cpu")  # such as torch.zeros(3), with no device
        return result


class _Rules(TorchDispatchMode):
    """Refuses the kernel calls that CUDA would refuse, and labels the results of the others."""

    def __init__(self):
        super().__init__()
        self.kernels = Counter()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = _tensors([args, kwargs])
            places = {_place(tensor) for tensor in inputs}
            if "cuda" in places:
                name = kernel.overloadpacket.__name__
                self.kernels[name] += 1
                _check_generator(kwargs)
                if "cpu" in places and name != "copy_":
                    _check_mixed_devices(kernel, name, args, inputs)
                if name.startswith("_fused_"):
                    _check_fused_layouts(args)

            result = kernel(*args, **kwargs)
            place = next((place for place in ("cuda", "cpu") if place in places), _EITHER)
            old = [_storage(tensor) for tensor in inputs]
            for tensor in _tensors([result]):
                # A view or an in-place result keeps the label of its memory.
                if _storage(tensor) not in old or _place(tensor) == _EITHER:
                    _label(tensor, place)
        return result


def _check_mixed_devices(kernel, name, args, inputs):
    takes_scalars = torch.Tag.pointwise in kernel.tags or name in _TAKE_SCALARS
    for tensor in inputs:
        is_scalar = takes_scalars and tensor.ndim == 0
        is_index = name in _INDEXING and any(tensor is index for index in args[1])
        is_written = name.endswith("_") and tensor is args[0]
        if _place(tensor) == "cpu" and (is_written or not (is_scalar or is_index)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {kernel}")


def _check_generator(kwargs):
    if kwargs.get("generator") is not None:  # with no GPU, every generator is a CPU one
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _check_fused_layouts(args):
    """A fused optimiser on CUDA needs each weight, its gradient and its state laid out alike."""
    lists = [arg for arg in args if isinstance(arg, list | tuple) and arg]
    for group in zip(*lists, strict=True):
        layouts = {
            tuple(stride for stride, size in zip(t.stride(), t.shape, strict=True) if size > 1)
            for t in group
            if t.shape == group[0].shape  # leaves out the step counters
        }
        if len(layouts) > 1:
            raise RuntimeError("params, grads and state must have the same layout")


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        place = _place(args[0])
    else:
        place = device.type if device else _place(tensor)
    layout = layout or torch.preserve_format
    return _moved(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), place)


def _made_on(place, function, args, kwargs):
    if place == "cuda":
        _check_generator(kwargs)
        kwargs = kwargs | {"device": "cpu"}
    result = function(*args, **kwargs)
    return _moved(result, place) if isinstance(result, Tensor) else result


def _moved(tensor, place):
    """The tensor itself if it is there already, and otherwise a copy, as on a real device."""
    if _place(tensor) != place:
        tensor = tensor.clone()
        _label(tensor, place)
    return tensor


def _tensors(values):
    """Those in nested lists, tuples and dicts. Much faster than torch's `tree_leaves`."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += _tensors(value.values() if isinstance(value, dict) else value)
    return found


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        while _functorch.is_functorch_wrapped_tensor(tensor):  # inside vmap, jvp or vjp
            tensor = _functorch.get_unwrapped(tensor)
        return tensor.untyped_storage()


def _place(tensor):
    return getattr(_storage(tensor), "pretend_device", "cpu")


def _label(tensor, place):
    _storage(tensor).pretend_device = place
