"""Building the optimizer: its rate, and one parameter group for each distinct setting."""

import inspect
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from toolbox.config.settings import RateScaling
from toolbox.console import log
from toolbox.engine.muon import Muon
from toolbox.engine.step import TrainStep
from toolbox.errors import UserError, suggest
from toolbox.registry import OPTIMIZERS, NonNegative, Spec, construct, under

for _name in ("SGD", "Adam", "AdamW", "RMSprop", "RAdam", "NAdam"):
    OPTIMIZERS.register_module(module=getattr(torch.optim, _name))
OPTIMIZERS.register_module(module=Muon)

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm)


@dataclass(frozen=True)
class Multipliers:
    lr_mult: NonNegative = 1.0
    decay_mult: NonNegative = 1.0


@dataclass(frozen=True)
class Paramwise:
    """`optimizer.paramwise_cfg`. A parameter follows the longest of the `custom_keys` that its name contains."""

    norm_decay_mult: NonNegative = 1.0
    bias_decay_mult: NonNegative = 1.0
    bias_lr_mult: NonNegative = 1.0
    custom_keys: dict[str, Any] = field(default_factory=dict)

    def groups(self, model: nn.Module, biases_apart: bool) -> dict[tuple[Multipliers, bool], list[nn.Parameter]]:
        """By multipliers, and by whether the group is one of biases that were set apart."""
        names = [name for name, _ in model.named_parameters()]
        custom = {}
        for key in sorted((key for key, value in self.custom_keys.items() if value), key=len, reverse=True):
            if not any(key in name for name in names):
                parts = {".".join(name.split(".")[:depth]) for name in names for depth in (1, 2)}
                raise UserError(
                    f"optimizer.paramwise_cfg.custom_keys: no parameter's name contains {key!r}. "
                    f"{suggest(key, parts)} To drop an inherited key, set it to None."
                )
            with under(f"custom_keys.{key}"):
                custom[key] = construct(Multipliers, self.custom_keys[key])

        groups = defaultdict(list)
        for name, parameter in model.named_parameters():
            owner, _, leaf = name.rpartition(".")
            own = next((value for key, value in custom.items() if key in name), Multipliers())
            rate, decay = own.lr_mult, own.decay_mult
            if isinstance(model.get_submodule(owner), _NORMS):
                decay *= self.norm_decay_mult
            elif leaf == "bias":
                rate, decay = rate * self.bias_lr_mult, decay * self.bias_decay_mult
            if parameter.requires_grad:
                groups[Multipliers(rate, decay), biases_apart and leaf == "bias"].append(parameter)
        return groups


def build_optimizer(
    model: nn.Module, spec: Spec, scaling: RateScaling, step: TrainStep, biases_apart: bool = False
) -> torch.optim.Optimizer:
    with under("optimizer"):
        factory, arguments = OPTIMIZERS.resolve(spec)
        with under("paramwise_cfg"):
            groups = construct(Paramwise, arguments.pop("paramwise_cfg", None) or {}).groups(model, biases_apart)
        arguments["lr"] = _rate(arguments.get("lr", "auto"), scaling, step.images * step.cumulative_iters)
        can_fuse = next(model.parameters()).device.type in ("cpu", "cuda") and "foreach" not in arguments
        if can_fuse and "fused" in inspect.signature(factory).parameters:
            arguments.setdefault("fused", True)
        try:
            optimizer = construct(
                factory,
                arguments,
                params=[{"params": group} for group in groups.values()],
                model=model,
                precision=step.precision,
            )
        except (TypeError, IndexError) as error:
            raise UserError(f"optimizer: {factory.__name__} cannot take {arguments}: {error}.") from None
    for group, (multipliers, are_biases) in zip(optimizer.param_groups, groups, strict=True):
        group["are_biases"] = are_biases
        group["lr"] *= multipliers.lr_mult
        if "weight_decay" in group:
            group["weight_decay"] *= multipliers.decay_mult * step.decay_factor
        if isinstance(optimizer, torch.optim.SGD) and group["momentum"]:
            # Fused SGD would leave these uninitialised if its first step were skipped.
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _rate(written: object, scaling: RateScaling, total_batch: int) -> float:
    if isinstance(written, int | float) and written >= 0:
        log.info(f"Rate: {written:g}, as optimizer.lr says, for a total batch of {total_batch}")
        return float(written)
    if written != "auto" or scaling.base_lr is None or scaling.base_batch_size is None:
        raise UserError(
            f"optimizer.lr is {written!r}. Give a number, or leave it out and set auto_scale_lr.base_lr and "
            "auto_scale_lr.base_batch_size."
        )
    rate = (
        scaling.base_lr
        * (total_batch / scaling.base_batch_size) ** {"linear": 1, "sqrt": 0.5, "fixed": 0}[scaling.rule]
    )
    log.info(
        f"Rate: {rate:g} for a total batch of {total_batch}, scaled ({scaling.rule}) from "
        f"{scaling.base_lr:g} at {scaling.base_batch_size}"
    )
    return rate
