"""Muon (Jordan et al., 2024): a weight matrix moves by the orthogonal factor of its momentum."""

from collections import defaultdict
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.optim.adamw import adamw

from toolbox.registry import NonNegative, Positive, PositiveInt

Beta = Annotated[float, Meta(ge=0, lt=1)]
_QUINTIC = (3.4445, -4.7750, 2.0315)
_LEAST_SIZE = 1e-3
"""Weights that start at zero must move too."""


class Muon(torch.optim.Optimizer):
    """Muon for the layers that have no bias, which are those that a norm follows, and AdamW for the rest.

    Before a norm, the scale of a channel's weights is arbitrary, and within YOLOX it differs a thousandfold. So they
    move by about `gain` * `lr` times their own size. `betas[0]` is the momentum of both methods, and
    `steps` counts the Newton-Schulz iterations. torch's own Muon takes no convolutions.
    """

    def __init__(
        self,
        params: Any,
        model: nn.Module,
        lr: NonNegative,
        betas: tuple[Beta, Beta] = (0.9, 0.99),
        eps: Positive = 1e-8,
        weight_decay: NonNegative = 0,
        steps: PositiveInt = 3,
        gain: NonNegative = 4,
        fused: bool = False,
        precision: str = "fp32",
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "fused": fused})
        self.steps, self.gain = steps, gain
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        layers = (layer for layer in model.modules() if isinstance(layer, nn.modules.conv._ConvNd | nn.Linear))
        self.matrices = {layer.weight for layer in layers if layer.bias is None}
        self.found_inf: Tensor | None = None
        """As for torch's fused optimizers: if it holds 1, the step changes nothing."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
            rest: list[Tensor] = []
            for parameter in group["params"]:
                if parameter.grad is not None:
                    (by_shape[parameter.shape] if parameter in self.matrices else rest).append(parameter)
            for matrices in by_shape.values():
                self._orthogonal_step(matrices, group)
            if rest:
                self._adam_step(rest, group)

    def _orthogonal_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        buffers, beta = self._states(parameters, "exp_avg"), group["betas"][0]
        gradients, momenta = torch.stack([parameter.grad for parameter in parameters]), torch.stack(buffers)
        rate: Any = group["lr"]
        if self.found_inf is not None:
            gradients, rate = torch.where(self.found_inf > 0, momenta, gradients), rate * (1 - self.found_inf)
        torch._foreach_copy_(buffers, momenta.lerp_(gradients, 1 - beta).unbind())
        ahead = gradients.lerp_(momenta, beta).flatten(2)  # Nesterov's look-ahead
        weights = torch.stack(parameters).flatten(2)
        rows, columns = ahead.shape[1:]
        # The rows of an orthogonal matrix have the length 1, or less if it is tall.
        sizes = weights.norm(dim=2, keepdim=True).clamp_(min=_LEAST_SIZE) * (self.gain * max(1, rows / columns) ** 0.5)
        updates = orthogonalise(ahead.to(self.dtype), self.steps) * sizes
        if group["weight_decay"]:
            updates.add_(weights, alpha=group["weight_decay"])
        torch._foreach_sub_(parameters, updates.mul_(rate).reshape(momenta.shape).unbind())

    def _adam_step(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if "step" not in self.state[parameter]:
                self.state[parameter]["step"] = torch.zeros((), device=parameter.device if group["fused"] else "cpu")
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            self._states(parameters, "exp_avg"),
            self._states(parameters, "exp_avg_sq"),
            [],
            self._states(parameters, "step"),
            lr=group["lr"],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            fused=group["fused"] or None,
            found_inf=self.found_inf,
            amsgrad=False,
            maximize=False,
        )

    def _states(self, parameters: list[Any], name: str) -> list[Tensor]:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if name not in state:
                state[name] = torch.zeros_like(parameter)
        return [state[name] for state in states]


def orthogonalise(matrices: Tensor, steps: int) -> Tensor:
    """(K, M, N) with each singular value pushed towards 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, steps).mT
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
