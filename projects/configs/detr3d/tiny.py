# A DETR3D that trains on a CPU in minutes.
_base_ = "../_base_/tiny.py"

model = dict(
    type="DETR3D",
    width=0.25,
    depth=0.33,
    std=(255, 255, 255),
    backbone=dict(type="CSPDarknet", layout="yolov5"),
    neck=dict(type="FPN", channels=64, normalised=True),
    head=dict(
        self_attention=dict(type="SelfAttention", heads=4, local=True),
        cross_attention=dict(type="CameraAttention"),
    ),
    distortion=dict(brightness=16, contrast=0.2, saturation=0, hue=0, swaps_channels=False),
)
data = dict(sensors="cameras", input_size=320)
