"""A neck takes `in_channels`, maps feature maps to feature maps, and states its `out_channels`."""
