"""A simulated CUDA device, on which the CPU computes and PyTorch's rules about devices hold.

It finds tensors on the wrong device. It says nothing of kernels, memory, autocast or NCCL.
"""

from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
#: PyTorch lets the arguments of these functions lie on different devices.
ANY_DEVICES = """__set__ _has_compatible_shallow_copy_type _parse_to backward copy_ device
expand_as grad register_hook reshape_as view_as""".split()


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SimulatedGpu(TorchFunctionMode):
    """Within this context, a call that CUDA would refuse raises, and is added to `refusals`."""

    def __init__(self, memory=80e9):
        super().__init__()
        self.refusals, self.calls = [], 0
        self._storages = WeakIdKeyDictionary()
        properties = SimpleNamespace(total_memory=memory)
        self._properties = patch("torch.cuda.get_device_properties", return_value=properties)

    def __enter__(self):
        self._properties.start()
        return super().__enter__()

    def __exit__(self, *exception):
        self._properties.stop()
        return super().__exit__(*exception)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ANY_DEVICES:
            return function(*args, **kwargs)
        special = getattr(self, f"_call_{name.strip('_')}", self._compute)
        return special(function, *args, **kwargs)

    def _device(self, tensor):
        return GPU if tensor.untyped_storage() in self._storages else CPU

    def _placed(self, output, device):
        if device == GPU:
            self.calls += 1
            self._storages.update({t.untyped_storage(): True for t in tensors_in(output)})
        return output

    def _moved(self, tensor, device):
        target = GPU if torch.device(device).type == "cuda" else CPU
        return tensor if self._device(tensor) == target else self._placed(tensor.clone(), target)

    def _refuse(self, function, reason):
        self.refusals.append(f"{function.__name__}: {reason}")
        raise RuntimeError(self.refusals[-1])

    def _shared_device(self, function, *values):
        # A CPU tensor without dimensions counts as a number.
        devices = {self._device(t) for t in tensors_in(*values) if t.ndim or self._device(t) == GPU}
        if len(devices) > 1:
            self._refuse(function, "expected all tensors to be on the same device")
        return devices.pop() if devices else CPU

    def _compute(self, function, /, *args, **kwargs):
        if kwargs.get("device") is None:
            device = self._shared_device(function, args, kwargs)
        elif (device := GPU if torch.device(kwargs["device"]).type == "cuda" else None) is GPU:
            kwargs["device"] = CPU
        if device == GPU and kwargs.get("generator"):
            self._refuse(function, "expected a CUDA generator")
        return self._placed(function(*args, **kwargs), device)

    def _call_get(self, getter, tensor):
        device, value = self._device(tensor), getter(tensor)
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False} if device == GPU else {}
        return answers.get(getattr(getter.__self__, "__name__", ""), self._placed(value, device))

    def _call_cpu(self, function, tensor):
        return self._moved(tensor, CPU)

    def _call_type_as(self, function, tensor, other):
        return self._call_to(function, tensor, other)

    def _call_to(self, function, tensor, *args, copy=False, **kwargs):
        device, dtype = torch._C._nn._parse_to(*args, **kwargs)[:2]
        if device == torch.device("meta"):
            return tensor.to(device, dtype)
        if like := tensors_in(args):
            device = self._device(like[0])
        moved = self._moved(tensor, device or self._device(tensor))
        return self._placed(moved.to(dtype=dtype, copy=copy), self._device(moved))

    def _call_as_tensor(self, function, data, *args, **kwargs):
        if isinstance(data, torch.Tensor):
            return self._call_to(function, data, *args, **kwargs) if args or kwargs else data
        return self._compute(function, data, *args, **kwargs)

    def _call_numpy(self, function, tensor, *args, **kwargs):
        if self._device(tensor) == GPU and not kwargs.get("force"):
            self._refuse(function, "cannot convert a CUDA tensor to NumPy")
        return function(tensor, *args, **kwargs)

    _call_array = _call_numpy

    def _call_getitem(self, function, tensor, index, *value):
        if self._device(tensor) == CPU and any(
            part.ndim and self._device(part) == GPU for part in tensors_in(index)
        ):
            self._refuse(function, "indices should be on the CPU, or on the tensor's device")
        # Assigning to a slice copies, from any device.
        parts = index if isinstance(index, tuple) else (index,)
        if value and any(isinstance(part, torch.Tensor | list) for part in parts):
            self._shared_device(function, tensor, value)
        return self._placed(function(tensor, index, *value), self._device(tensor))

    _call_setitem = _call_getitem
