"""A backbone maps images to feature maps, and states their `out_channels` and `out_strides`."""
