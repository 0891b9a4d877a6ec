# An Object DGCNN that trains on a CPU in minutes.
_base_ = "../_base_/tiny.py"

model = dict(
    type="ObjectDGCNN",
    pillars=dict(type="PillarEncoder", channels=32, cells=160, standardise=True),
    backbone=dict(type="SECOND", widths=(32, 64, 96), depths=(1, 2, 2)),
    neck=dict(type="FPN", channels=48, normalised=True),
    head=dict(
        self_attention=dict(type="GraphAttention", neighbours=8, nearest=True),
        cross_attention=dict(type="DeformableAttention", heads=4),
    ),
)
data = dict(
    sensors="lidar",
    train=dict(
        pipeline=dict(
            turn=dict(type="RandomTurnAndScale"),
            mirror=dict(type="RandomMirror3D"),
            shuffle=dict(type="ShufflePoints"),
        ),
    ),
)
