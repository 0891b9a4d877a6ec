"""The focal loss (Lin et al., 2017), without a table of targets: with many classes, that is the largest tensor."""

from torch import Tensor
from torch.nn.functional import softplus


def focal_loss(
    logits: Tensor, labels: Tensor, weights: Tensor, background: Tensor, unlabelled: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Summed over `logits` (B, N, C).

    Each of the (B, N) is an object of its label by its weight, or else `background` for the classes that its image
    does not leave `unlabelled` (B, C or 0), or neither.
    """

    def as_absent(x: Tensor) -> Tensor:
        return x.sigmoid() ** gamma * softplus(x)

    absent, own = as_absent(logits), logits.gather(2, labels[..., None])[..., 0]
    every = absent.sum(dim=2)
    known = (absent @ (~unlabelled[..., None]).to(absent))[..., 0] if unlabelled.shape[1] else every
    objects = alpha * as_absent(-own) + (1 - alpha) * (every - as_absent(own))
    return (weights * objects + (1 - alpha) * background * known).sum()
