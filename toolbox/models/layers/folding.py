"""Finding BatchNorm layers, and folding them into convolutions for prediction."""

from mmcv.cnn import ConvModule
from mmcv.cnn.utils import fuse_conv_bn
from torch import nn

from toolbox.models.layers.plain import Conv


def batch_norms(model: nn.Module) -> dict[str, nn.Module]:
    return {name: part for name, part in model.named_modules() if isinstance(part, nn.modules.batchnorm._NormBase)}


def fold_norms(model: nn.Module) -> nn.Module:
    """Fold in place. Only known pairs are touched: elsewhere a norm need not directly follow its convolution."""
    for unit in (modules := dict.fromkeys(model.modules())):
        if isinstance(unit, Conv) and unit.follows and unit.follows[0] in modules:  # SyncBN may have replaced it
            unit.fold_for_good()
        if isinstance(unit, ConvModule) and unit.order[:2] == ("conv", "norm"):
            fuse_conv_bn(unit)
            if hasattr(activation := getattr(unit, "activate", None), "inplace"):
                activation.inplace = True  # type: ignore[union-attr]
    return model
