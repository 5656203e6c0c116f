"""Simulated CUDA devices, on which the CPU computes and PyTorch's rules about devices hold.

It finds tensors on the wrong device. It says nothing of kernels, memory, autocast or NCCL.
"""

from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

CPU = torch.device("cpu")
#: PyTorch lets the arguments of these functions lie on different devices.
ANY_DEVICES = """__set__ _has_compatible_shallow_copy_type _parse_to backward copy_ device
expand_as grad register_hook reshape_as view_as""".split()
#: On a GPU, these draw other random numbers than on a CPU.
RANDOM = """bernoulli bernoulli_ multinomial normal normal_ rand rand_like randint randint_like
randn randn_like random_ randperm uniform_ kaiming_uniform_""".split()


def named(device):
    device = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else CPU


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SimulatedGpu(TorchFunctionMode):
    """Within this context, a call that CUDA would refuse raises, and is added to `refusals`.

    `draws` names the calls that would have used a GPU's random numbers. With a `count`, PyTorch
    reports that many GPUs.
    """

    def __init__(self, memory=80e9, count=None):
        super().__init__()
        self.refusals, self.draws, self.calls = [], set(), 0
        self._storages, self._patches = WeakIdKeyDictionary(), ExitStack()
        properties = SimpleNamespace(
            total_memory=memory, memory_clock_rate=1e6, memory_bus_width=512
        )
        self._answers = {"get_device_properties": properties, "get_device_capability": (8, 0)}
        if count:
            self._answers |= {"is_available": True, "device_count": count, "current_device": 0}
            self._answers |= {"mem_get_info": (memory, memory), "empty_cache": None}
            self._answers["device"] = nullcontext()
            self._answers |= dict.fromkeys(["memory_reserved", "memory_allocated"], 0)

    def __enter__(self):
        for name, answer in self._answers.items():
            self._patches.enter_context(patch(f"torch.cuda.{name}", return_value=answer))
        return super().__enter__()

    def __exit__(self, *exception):
        self._patches.close()
        return super().__exit__(*exception)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "device" and args and isinstance(args[0], int):
            return named(args[0])
        if name in ANY_DEVICES:
            return function(*args, **kwargs)
        special = getattr(self, f"_call_{name.strip('_')}", self._compute)
        return special(function, *args, **kwargs)

    def _device(self, tensor):
        return self._storages.get(tensor.untyped_storage(), CPU)

    def _placed(self, output, device):
        if device != CPU:
            self.calls += 1
            self._storages.update({t.untyped_storage(): device for t in tensors_in(output)})
        return output

    def _moved(self, tensor, device):
        target = named(device)
        return tensor if self._device(tensor) == target else self._placed(tensor.clone(), target)

    def _refuse(self, function, reason):
        self.refusals.append(f"{function.__name__}: {reason}")
        raise RuntimeError(self.refusals[-1])

    def _shared_device(self, function, *values):
        # A CPU tensor without dimensions counts as a number.
        devices = {self._device(t) for t in tensors_in(*values) if t.ndim or self._device(t) != CPU}
        if len(devices) > 1:
            self._refuse(function, "expected all tensors to be on the same device")
        return devices.pop() if devices else CPU

    def _compute(self, function, /, *args, **kwargs):
        if kwargs.get("device") is None:
            device = self._shared_device(function, args, kwargs)
        elif (device := named(kwargs["device"])) != CPU:
            kwargs["device"] = CPU
        if device != CPU and kwargs.get("generator"):
            self._refuse(function, "expected a CUDA generator")
        if device != CPU and function.__name__ in RANDOM:
            self.draws.add(function.__name__)
        return self._placed(function(*args, **kwargs), device)

    def _call_get(self, getter, tensor):
        device, value = self._device(tensor), getter(tensor)
        answers = {"device": device, "is_cuda": True, "is_cpu": False} if device != CPU else {}
        return answers.get(getattr(getter.__self__, "__name__", ""), self._placed(value, device))

    def _call_histc(self, function, tensor, *args, **kwargs):
        # Only CUDA counts whole numbers.
        return self._placed(
            function(tensor.float(), *args, **kwargs).to(tensor.dtype), self._device(tensor)
        )

    def _call_cpu(self, function, tensor):
        return self._moved(tensor, CPU)

    def _call_type_as(self, function, tensor, other):
        return self._call_to(function, tensor, other)

    def _call_to(self, function, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], int):
            args = named(args[0]), *args[1:]
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = named(kwargs["device"])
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
        if self._device(tensor) != CPU and not kwargs.get("force"):
            self._refuse(function, "cannot convert a CUDA tensor to NumPy")
        return function(tensor, *args, **kwargs)

    _call_array = _call_numpy

    def _call_getitem(self, function, tensor, index, *value):
        allowed = CPU, self._device(tensor)
        if any(part.ndim and self._device(part) not in allowed for part in tensors_in(index)):
            self._refuse(function, "indices should be on the CPU, or on the tensor's device")
        # Assigning to a slice copies, from any device.
        parts = index if isinstance(index, tuple) else (index,)
        if value and any(isinstance(part, torch.Tensor | list) for part in parts):
            self._shared_device(function, tensor, value)
        return self._placed(function(tensor, index, *value), self._device(tensor))

    _call_setitem = _call_getitem
