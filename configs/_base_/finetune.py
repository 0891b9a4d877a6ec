# What the fine-tuning recipes share. It follows a model's own base; docs/training.md says what each choice gains.

model = dict(norm_eval="auto", backbone=dict(frozen_stages=2), head=dict(new_classes="mean"))
data = dict(
    multiscale=None,
    progressive=dict(start=0.6, until=0.5),
    rect=True,
    samples_per_gpu=8,
    train=dict(crowd="ignore", difficult="ignore", pipeline=dict(mosaic=dict(prob=0.75), mixup=None)),
)

optimizer = dict(type="Muon", paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0))
auto_scale_lr = dict(base_lr=1e-3, base_batch_size=8, rule="sqrt")
lr_config = dict(policy="linear", warmup=0.05, final_ratio=0.02, sqrt_after=200)
ema = dict(horizon=0.1, ramp=0.15)
runner = dict(max_epochs="auto", last_phase=0.15)
evaluation = dict(interval=0.2, losses=True)
