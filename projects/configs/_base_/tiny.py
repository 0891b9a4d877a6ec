# What the 3D recipes for a CPU share. They learn from random weights, on the data that --data names.

plugin = True
plugin_dir = "projects/det3d_plugin"

model = dict(
    head=dict(
        type="SetHead",
        proposals=dict(type="CentreProposals"),
        queries=100,
        layers=2,
        hidden=128,
        dropout=0,
    ),
)
data = dict(type="FrameData", samples_per_gpu=2)
test_cfg = dict(score_thr=0.0, max_per_img=150)

optimizer = dict(type="Muon")
optimizer_config = dict(grad_clip=dict(max_norm=35))
auto_scale_lr = dict(base_lr=4e-3, base_batch_size=2, rule="sqrt")
lr_config = dict(policy="linear", warmup=0.05, final_ratio=0.02)
ema = dict(horizon=0.02, ramp=0.15)
runner = dict(type="IterBasedRunner", max_iters=1200)
evaluation = dict(interval=0.25, losses=True)
checkpoint_config = dict(interval=0.25)
log_config = dict(interval=50)
compile = False
