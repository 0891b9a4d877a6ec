# DETR3D's published recipe, for eight processes. Its score starts from FCOS3D's backbone: pass that with --load-from.
_base_ = "../_base_/nuscenes.py"

model = dict(
    type="DETR3D",
    strides=(8, 16, 32),
    backbone=dict(
        type="DeformableResNet",
        name="resnet101",
        pretrained=False,
        caffe_style=True,
        frozen_stages=2,
        deformable_stages=(3, 4),
    ),
    neck=dict(type="FPN", channels=256, extra_levels=1, extra_by="output"),
    head=dict(
        type="SetHead",
        self_attention=dict(type="SelfAttention"),
        cross_attention=dict(type="CameraAttention"),
        queries=900,
    ),
    norm_eval="frozen",
    distortion=dict(brightness=32, contrast=0.5, saturation=0.5, hue=18, swaps_channels=True),
    grid_mask=0.7,
)
data = dict(sensors="cameras", input_size=1600, samples_per_gpu=1)

optimizer = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1))))
auto_scale_lr = dict(base_lr=2e-4, base_batch_size=8, rule="sqrt")
lr_config = dict(policy="cosine", warmup=500 / 84_400, warmup_ratio=1 / 3, final_ratio=1e-3)
runner = dict(type="EpochBasedRunner", max_epochs=24)
