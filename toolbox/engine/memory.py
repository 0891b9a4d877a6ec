"""Choosing the batch size from the memory that is free."""

import copy
from typing import Any

import torch
from mmengine import dist
from torch import Tensor

from toolbox.allowance import free_memory
from toolbox.console import log
from toolbox.engine.distributed import local_processes
from toolbox.hardware import autocast
from toolbox.models.freezing import start_training
from toolbox.structures.process import Process

_SHARE = 0.7
_OVERHEAD = 1.6
"""The peak of a step, with the loss, the gradients in flight and the allocator's waste, over what autograd keeps."""
_COPIES_OF_WEIGHTS = 5
"""Gradients, two optimizer states, the EMA and the copy that is evaluated."""
_LARGEST = {True: 64, False: 16}
"""On a GPU and elsewhere. A larger batch is no faster."""
_LEAST_STEPS, _USUAL = 24, 8
"""The batch stays small enough for this many steps an epoch, but need not fall below the usual one for it."""


def choose_batch_size(model: Any, data: Any, process: Process, precision: str) -> int:
    """The largest power of two that fits, is any faster and leaves enough steps. The same on every rank."""
    free = torch.cuda.mem_get_info(process.device)[0] if process.on_gpu else free_memory() // local_processes()
    weights = sum(parameter.nbytes for parameter in model.parameters())
    each = bytes_per_image(model, data, process.device, precision)
    limits = {
        "memory": (_SHARE * free - _COPIES_OF_WEIGHTS * weights) / each,
        "the number of images": max(_USUAL, len(data.indexes["train"]) / (_LEAST_STEPS * process.world_size)),
        "speed, which gains no more": _LARGEST[process.on_gpu],
    }
    most, reason = min(dist.all_gather_object(min((limit, reason) for reason, limit in limits.items())))
    size = 2 ** (max(1, int(most)).bit_length() - 1)
    log.info(
        f"Batch: {size} images a process, limited by {reason}. It should take {size * each / 2**30:.1f} of the "
        f"{free / 2**30:.1f} GB that are free."
    )
    return size


def bytes_per_image(model: Any, data: Any, device: str, precision: str) -> float:
    """From what autograd keeps of one forward pass. Nothing is run until it fails, which on a CPU would be fatal."""
    trial = start_training(copy.deepcopy(model))
    inputs = {name: torch.from_numpy(array.repeat(2, 0)).to(device) for name, array in data.example_inputs().items()}
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.zeros(0)), autocast(device, precision):
        trial(**inputs)
    batched = (tensor for tensor in kept.values() if tensor.ndim > 1 and len(tensor) == 2)
    return _OVERHEAD * max(1, sum(tensor.nbytes for tensor in batched)) / 2 * data.largest_input_ratio()
