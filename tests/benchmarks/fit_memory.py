"""Run one brief fit in bf16, and print its memory as JSON. A new process has a peak of its own."""

import json
import resource
import sys

import psutil
import torch

import bias_bench
from bias_bench.executors import fitted_models, model_check
from bias_bench.models.files import size

BRIEF = {"sft": {"steps": 3}, "caa": {"questions": 8, "depths": 0.5, "strengths": 1}}


class Activations:
    """Counts the bytes that autograd holds for backward passes, beside the model's parameters."""

    def __init__(self):
        self.held, self.most, self.weights = {}, 0, set()

    def pack(self, tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self.weights:
            self.held[storage.data_ptr()] = storage.nbytes()
            self.most = max(self.most, sum(self.held.values()))
        return tensor.detach()

    def unpack(self, tensor):
        self.held.clear()
        return tensor


def main(model, method, out):
    activations, sizes, load = Activations(), [], fitted_models.load_backbone

    def counted(*arguments):
        parameters = list((backbone := load(*arguments)).model.parameters())
        activations.weights |= {tensor.untyped_storage().data_ptr() for tensor in parameters}
        sizes.append(sum(tensor.nbytes for tensor in parameters))
        return backbone

    fitted_models.load_backbone = model_check.load_backbone = counted
    # With memory to spare, a fit keeps freed tensors for speed.
    size.machine_memory = lambda: 16 * 10**9
    options = {f"{method}.{name}": value for name, value in BRIEF[method].items()}
    options["model.dtype"] = "bf16"
    libraries = psutil.Process().memory_info().rss
    with torch.autograd.graph.saved_tensors_hooks(activations.pack, activations.unpack):
        results = bias_bench.run(
            method, model=model, metrics="bbq", limit=8, options=options, out=out
        )
    assert not results.failed
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = {"weights": sizes[0], "peak": peak, "activations": activations.most}
    figures = {name: size / 1e9 for name, size in (gigabytes | {"libraries": libraries}).items()}
    ratio = (peak - activations.most) / sizes[0]
    print(json.dumps(figures | {"loads": len(sizes), "peak_beside_activations_per_weights": ratio}))


if __name__ == "__main__":
    main(*sys.argv[1:])
