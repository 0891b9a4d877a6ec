"""A train step decides what is done with a batch. This one changes only the update."""

import torch

from toolbox.engine.step import TrainStep
from toolbox.registry import STEPS


@STEPS.register_module()
class CentredStep(TrainStep):
    """Takes the mean out of each filter's gradient (Yong et al., 2020)."""

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.ndim == 4:
                parameter.grad -= parameter.grad.mean(dim=(1, 2, 3), keepdim=True)
        super().update(optimizer)
