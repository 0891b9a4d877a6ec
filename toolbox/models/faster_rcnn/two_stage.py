"""A two-stage detector: any backbone and neck, a network that proposes boxes, and a head that judges them."""

from typing import Annotated, Any, NamedTuple

from torch import Tensor

from toolbox.console import log
from toolbox.models.detector import Detector
from toolbox.registry import MODELS, Part, Spec
from toolbox.structures.batch import Progress, Targets


class Raw(NamedTuple):
    """Whatever has fixed shapes. Proposals do not, so the head runs in `loss` and `decode`."""

    features: list[Tensor]
    rpn: list[Tensor]


@MODELS.register_module()
class TwoStageDetector(Detector):
    def __init__(self, rpn: Annotated[Spec | None, Part(MODELS, "RPN")] = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.rpn = MODELS.build(rpn or {}, "rpn", "RPN", **self.levels)

    def expect_objects(self, most: int) -> None:
        if most > (proposals := getattr(self.rpn, "test_proposals", most)):
            log.warning(
                f"An image has {most} objects, but the model looks at only {proposals} places. Set "
                f"model.rpn.test_candidates and test_proposals to {3 * most}, set data.tile, or take a one-stage model."
            )

    def forward(self, images: Tensor) -> Raw:
        features = self.features(images)
        return Raw(features, self.rpn(features))

    def loss(self, raw: Raw, targets: Targets, progress: Progress) -> dict[str, Tensor]:
        return self.rpn.loss(raw.rpn, targets) | self.head.loss(raw.features, self.rpn.propose(raw.rpn), targets)

    def decode(self, raw: Raw) -> tuple[Tensor, Tensor]:
        return self.head.decode(raw.features, self.rpn.propose(raw.rpn))
