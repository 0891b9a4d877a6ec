"""torchvision's Faster R-CNN and RetinaNet, with the slim recipes' backbone, pyramid, anchors and numbers of boxes."""

import itertools
from typing import Any

import timm
import torch
from torchvision import io, ops
from torchvision.datasets import CocoDetection
from torchvision.models import detection, resnet18
from torchvision.transforms.functional import to_tensor
from turns import Turn, serve

WIDTH, STRIDES = 96, (8, 16, 32, 64)


def network(turn: Turn) -> Any:
    body = resnet18(norm_layer=ops.FrozenBatchNorm2d)
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    for part in (body.conv1, body.layer1):
        part.requires_grad_(False)
    levels = {f"layer{number + 2}": str(number) for number in range(3)}
    backbone = detection.backbone_utils.BackboneWithFPN(body, levels, [128, 256, 512], WIDTH)
    sizes = tuple(tuple(size * stride for size in (2.5, 4, 6)) for stride in STRIDES)
    anchors, classes = detection.anchor_utils.AnchorGenerator(sizes, ((0.5, 1, 2),) * 4), len(turn.classes) + 1
    shared = {"min_size": turn.size, "max_size": turn.size}
    if turn.family == "retinanet":
        return detection.RetinaNet(backbone, classes, anchor_generator=anchors, score_thresh=0.25, **shared).to(
            turn.device
        )
    counts = {
        f"rpn_{when}_nms_top_n_{mode}": n for when, n in (("pre", 500), ("post", 300)) for mode in ("train", "test")
    }
    parts = {
        "rpn_anchor_generator": anchors,
        "box_roi_pool": ops.MultiScaleRoIAlign(list(levels.values()), 7, 2),
        "box_head": detection.faster_rcnn.TwoMLPHead(WIDTH * 49, 256),
        "box_predictor": detection.faster_rcnn.FastRCNNPredictor(256, classes),
    }
    model = detection.FasterRCNN(
        backbone, box_batch_size_per_image=128, box_score_thresh=0.25, **shared, **counts, **parts
    )
    return model.to(turn.device)


def example(image: Any, objects: list[dict[str, Any]]) -> tuple[Any, dict[str, Any]]:
    objects = [item for item in objects if min(item["bbox"][2:]) > 0]
    boxes = ops.box_convert(torch.tensor([item["bbox"] for item in objects]).view(-1, 4), "xywh", "xyxy")
    return to_tensor(image), {"boxes": boxes, "labels": torch.tensor([item["category_id"] for item in objects]).long()}


def training(turn: Turn) -> None:
    """In mixed precision on a GPU, as its reference script can be."""
    model, on_gpu = network(turn).train(), turn.device != "cpu"
    torch.backends.cudnn.benchmark = True
    data = CocoDetection(
        f"{turn.coco}/train2017", f"{turn.coco}/annotations/instances_train2017.json", transforms=example
    )
    loader = torch.utils.data.DataLoader(
        data, turn.batch, True, num_workers=turn.workers, collate_fn=list, drop_last=True
    )
    optimizer = torch.optim.SGD([parameter for parameter in model.parameters() if parameter.requires_grad], 1e-4, 0.9)
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        images = [image.to(turn.device) for image, _ in batch]
        targets = [{key: value.to(turn.device) for key, value in target.items()} for _, target in batch]
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        turn.step()


@torch.inference_mode()
def prediction(turn: Turn) -> None:
    model = network(turn).eval()
    while True:
        pictures = (io.decode_image(file, "RGB").to(turn.device) / 255 for file in turn.files)
        turn.lap(len([model([picture])[0]["boxes"].cpu() for picture in pictures]))


if __name__ == "__main__":
    serve(globals())
