"""One training step: forward, loss, backward, clipping and the optimizer."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmengine import dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from toolbox.compiling import Compiled
from toolbox.engine.distributed import copy_back, norm_statistics
from toolbox.errors import UserError
from toolbox.hardware import autocast
from toolbox.registry import STEPS, Positive, PositiveInt
from toolbox.signatures import signature_of
from toolbox.structures.batch import Batch, Progress, Targets
from toolbox.structures.process import Process


class Objective(nn.Module):
    """A detector's network and loss as one call, for DistributedDataParallel to wrap."""

    def __init__(self, model: Any, device: str, precision: str) -> None:
        super().__init__()
        self.model, self.device, self.precision = model, device, precision
        self.compiled: tuple[Compiled, Compiled] | None = None
        """The network and the loss, for training."""

    def forward(self, inputs: dict[str, Tensor], targets: Targets, progress: Progress) -> dict[str, Tensor]:
        network, loss = self.compiled if self.compiled and self.model.training else (self.model, self.model.loss)
        with autocast(self.device, self.precision):
            raw = network(**inputs)
        return with_total(loss(raw, targets, progress))


def with_total(losses: dict[str, Tensor]) -> dict[str, Tensor]:
    """The named losses, after their sum as `loss`."""
    return {"loss": torch.stack(list(losses.values())).sum(), **losses}


@dataclass(frozen=True)
class Clipping:
    max_norm: Positive
    norm_type: Positive = 2


@STEPS.register_module()
class TrainStep:
    """The gradients of `cumulative_iters` batches are averaged for each update.

    With `nominal_batch`, as many batches are taken as come nearest to that many images, and as in YOLOv5 their
    gradients are summed over images, and the weight decay follows their number.

    An update that is not finite is undone, BatchNorm statistics included. With a fused optimizer nothing here
    reads a value back from the device, except under Muon in fp16.
    """

    def __init__(
        self,
        model: nn.Module,
        process: Process,
        precision: str,
        batch_size: int = 1,
        find_unused_parameters: bool = False,
        grad_clip: Clipping | None = None,
        cumulative_iters: PositiveInt = 1,
        nominal_batch: PositiveInt | None = None,
    ) -> None:
        if nominal_batch and cumulative_iters > 1:
            raise ValueError("nominal_batch decides cumulative_iters. Set nominal_batch=None to choose it yourself.")
        self.precision, self.grad_clip, self.nominal_batch = precision, grad_clip, nominal_batch
        self.images = batch_size * process.world_size
        self.cumulative_iters = max(1, round(nominal_batch / self.images)) if nominal_batch else cumulative_iters
        self.next_group = self.cumulative_iters
        """How many batches the next update takes. It is lower during a warm-up."""
        self.group = range(0)
        self.decay_factor = self.images * self.cumulative_iters / nominal_batch if nominal_batch else 1
        self.objective = Objective(model, process.device, precision)
        self.parallel = None
        if process.world_size > 1:
            # Each rank keeps its own BatchNorm statistics. torch has renamed the argument that says so.
            renamed = "forward_sync_buffers" in signature_of(DistributedDataParallel).hints
            options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
            self.parallel = DistributedDataParallel(
                self.objective, gradient_as_bucket_view=True, find_unused_parameters=find_unused_parameters, **options
            )
        self.forward: Any = self.parallel or self.objective
        self.scaler = torch.amp.GradScaler(torch.device(process.device).type, enabled=precision == "fp16")
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.statistics = norm_statistics(model)
        self.statistics_before = torch.zeros(0)
        self.updated = False
        """Whether the last call ended with an update, as opposed to only adding to the gradients."""
        self.skipped = torch.zeros((), dtype=torch.int64, device=process.device)
        self.skipped_in_a_row = torch.zeros_like(self.skipped)

    @property
    def is_compiled(self) -> bool:
        return self.objective.compiled is not None

    def compile(self) -> None:
        """The network and the loss apart, so that a new number of boxes does not recompile the network."""
        model = self.objective.model
        # A CUDA graph writes each gradient to the same memory again, so they cannot add up over batches.
        has_graphs = self.objective.device.startswith("cuda") and self.cumulative_iters == 1
        network = Compiled(model.__call__, "the network", mode="reduce-overhead" if has_graphs else None)
        self.objective.compiled = network, Compiled(model.loss, "the loss", dynamic=True)

    def __call__(
        self, batch: Batch, progress: Progress, optimizer: torch.optim.Optimizer, position: int, length: int
    ) -> dict[str, Tensor]:
        """Learn from batch `position` of an epoch of `length`, whose last batch always ends with an update."""
        if position == 0 or position not in self.group:
            self.group = range(position, min(position + self.next_group, length))
        self.updated = position == self.group[-1]
        if position == self.group[0]:
            optimizer.zero_grad()
            if self.is_compiled:
                torch.compiler.cudagraph_mark_step_begin()
            if self.statistics:
                self.statistics_before = torch.cat(self.statistics)
        with self.parallel.no_sync() if self.parallel and not self.updated else nullcontext():
            losses = self.losses(batch, progress)
            self.scaler.scale(losses["loss"] * (self.images if self.nominal_batch else 1 / len(self.group))).backward()
        if self.updated:
            self.update(optimizer)
        return {name: value.detach() for name, value in losses.items()}

    def unfinished(self) -> dict[str, Any] | None:
        """The update that is being added up, if any, with the mean of the ranks' gradients. Every rank must call it."""
        if self.updated or not self.group:
            return None
        gradients = {name: p.grad for name, p in self.objective.named_parameters() if p.grad is not None}
        for gradient in gradients.values():
            dist.all_reduce(gradient, "mean")  # in place, so that this run goes on as a resumed one would
        return {"group": (self.group.start, self.group.stop), "gradients": gradients}

    def take_up(self, unfinished: dict[str, Any]) -> None:
        self.group = range(*unfinished["group"])
        self.statistics_before = torch.cat(self.statistics) if self.statistics else self.statistics_before
        for name, parameter in self.objective.named_parameters():
            if parameter.requires_grad and name in unfinished["gradients"]:
                parameter.grad = torch.empty_like(parameter).copy_(unfinished["gradients"][name])

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        try:
            return self.forward(batch.inputs, batch.targets, progress)
        except RuntimeError as error:
            if "find_unused_parameters" not in str(error):
                raise
            raise UserError(
                "Some of the model's parameters take no part in the loss, and the processes wait for their gradients. "
                "Set dist_params.find_unused_parameters=True."
            ) from None

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, self.grad_clip.norm_type if self.grad_clip else 2)
        finite = norm.isfinite()  # the same on every rank, since gradients have been averaged
        if self.grad_clip:
            nn.utils.clip_grads_with_norm_(self.parameters, self.grad_clip.max_norm, norm)

        if self.scaler.is_enabled():
            self.scaler.step(optimizer)
            self.scaler.update()
        elif optimizer.defaults.get("fused"):
            optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
            optimizer.step()
        elif finite:
            optimizer.step()

        if self.statistics:
            now = torch.cat(self.statistics)
            copy_back(self.statistics, torch.where(finite & now.isfinite().all(), now, self.statistics_before))
        self.skipped += ~finite
        self.skipped_in_a_row.add_(1).mul_(~finite)
