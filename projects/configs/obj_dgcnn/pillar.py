# Object DGCNN's published recipe, for eight processes. Its score starts from the authors' pillar backbone: pass that
# with --load-from.
_base_ = "../_base_/nuscenes.py"

model = dict(
    type="ObjectDGCNN",
    pillars=dict(type="PillarEncoder", channels=64, cells=512),
    backbone=dict(type="SECOND", widths=(64, 128, 256), depths=(3, 5, 5)),
    neck=dict(type="FPN", channels=256, extra_levels=1, normalised=True),
    encoder=dict(type="DeformableEncoder", layers=2),
    head=dict(
        type="SetHead",
        self_attention=dict(type="GraphAttention", nearest=False),
        cross_attention=dict(type="DeformableAttention"),
        queries=300,
    ),
)
data = dict(
    sensors="lidar",
    sweeps=9,
    pad_sweeps=True,
    samples_per_gpu=3,
    train=dict(
        balanced=True,
        pipeline=dict(
            turn=dict(type="RandomTurnAndScale", radians=0.3925, scale=(0.95, 1.05)),
            mirror=dict(type="RandomMirror3D", prob=0.5),
            shuffle=dict(type="ShufflePoints"),
        ),
    ),
)

optimizer = dict(paramwise_cfg=dict(custom_keys=dict(pillars=dict(lr_mult=0.1))))
auto_scale_lr = dict(base_lr=1e-4, base_batch_size=24, rule="sqrt")
lr_config = dict(policy="onecycle", peak_ratio=10, peak_at=0.4, final_ratio=1e-4)
momentum_config = dict(policy="onecycle", peak_ratio=0.85 / 0.95, peak_at=0.4, final_ratio=1)
runner = dict(type="EpochBasedRunner", max_epochs=20)
