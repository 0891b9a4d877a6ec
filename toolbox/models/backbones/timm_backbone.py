"""Any of timm's networks as a backbone."""

import difflib
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from toolbox.console import log
from toolbox.errors import UserError, listing
from toolbox.models.layers.plain import shorten
from toolbox.registry import MODELS, Count, config_path

_ANY_SIZE: list[dict[str, Any]] = [{"dynamic_img_size": True, "dynamic_img_pad": True}, {"strict_img_size": False}]
"""What timm's transformers need to be told, if they take it."""
_CAFFE = (False, (103.53, 116.28, 123.675), (1, 1, 1))


@MODELS.register_module()
class TimmBackbone(nn.Module):
    """`name` is timm's, such as `resnet18.a1_in1k`. `pretrained` is True to download its weights, or a file of them.

    Its widths and normalisation follow from it. A stride that it lacks, as a plain transformer lacks most, is resampled
    from the nearest. `frozen_stages` counts the stem. `caffe_style` is the ResNet of MSRA and Detectron2: its blocks
    stride in their first convolution, and it takes BGR pixels less their mean.
    """

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        pretrained: bool | str = True,
        frozen_stages: Count = 0,
        caffe_style: bool = False,
    ) -> None:
        super().__init__()
        self.name, self.pretrained, self.out_strides = _known(name.removeprefix("timm/")), pretrained, tuple(strides)
        self.network = self._create()
        levels = self.network.feature_info.get_dicts()
        # Of equally near levels, the finer stride takes the earlier and the last stride the latest.
        distances = [[abs(math.log(level["reduction"] / stride)) for level in levels] for stride in strides]
        nearest = [[i for i, distance in enumerate(row) if distance == min(row)] for row in distances]
        self.picks = [options[max(-len(options), n - len(strides))] for n, options in enumerate(nearest)]
        self.out_channels = tuple(levels[pick]["num_chs"] for pick in self.picks)
        self.is_channels_last = "NHWC" in str(getattr(self.network, "output_fmt", ""))
        facts = self.network.pretrained_cfg
        own = (True, *(tuple(255 * value for value in facts[key]) for key in ("mean", "std")))
        self.normalisation, self.caffe_style = _CAFFE if caffe_style else own, caffe_style
        if caffe_style:
            _stride_first(self.network)
        if frozen_stages > len(levels):
            raise ValueError(f"frozen_stages is {frozen_stages}, but {self.name} has {len(levels)} stages.")
        if frozen_stages:
            _freeze_through(self.network, levels[frozen_stages - 1]["module"])
        shorten(self.network)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.at_strides(self.network(images), images)

    def at_strides(self, maps: Sequence[Tensor], images: Tensor) -> list[Tensor]:
        """The outputs, from all of the network's `maps`."""
        outputs = []
        for pick, stride in zip(self.picks, self.out_strides, strict=True):
            x = maps[pick].permute(0, 3, 1, 2) if self.is_channels_last else maps[pick]
            size = [(side + stride - 1) // stride for side in images.shape[2:]]
            outputs.append(x if list(x.shape[2:]) == size else nn.functional.interpolate(x, size, mode="bilinear"))
        return outputs

    def load_pretrained(self) -> bool:
        """Only a new run calls this, so opening a checkpoint downloads nothing. Returns whether there were weights."""
        if self.pretrained is False:
            return False
        file = None if self.pretrained is True else Path(str(self.pretrained)).expanduser()
        if file and not file.is_file():
            raise UserError(f"model.backbone.pretrained: there is no file {file}.")
        log.info(f"Loading the weights of {self.name} from {file or 'the Hugging Face Hub, or its cache'}")
        logging.getLogger("timm").setLevel(logging.ERROR)
        try:
            trained = self._seeded(pretrained=True, pretrained_cfg_overlay={"file": str(file)} if file else None)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
            raise UserError(
                f"Cannot load the weights of {self.name} ({reason}). Fetch model.safetensors from https://huggingface."
                f"co/timm/{self.name} on a machine with a network, and pass it with --cfg-options "
                "model.backbone.pretrained=FILE. For random weights, set that key to False."
            ) from None
        # timm passes over what a file lacks, so those weights are still what the seed made them.
        fresh = self._seeded() if file else {}
        if lacking := [
            key for key, value in fresh.items() if value.ndim > 1 and value.std() and value.equal(trained[key])
        ]:
            raise UserError(
                f"model.backbone.pretrained: {file} does not hold the weights of {self.name}. It lacks "
                f"{listing(lacking, 3)}. Pass a detector's checkpoint with --load-from instead."
            )
        self.network.load_state_dict(trained, strict=False)  # a subclass may have added layers
        return True

    def _seeded(self, **options: Any) -> dict[str, Tensor]:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(2**40 + 1)  # one that no file was made with
            return self._create(**options).state_dict()

    def _create(self, **options: Any) -> Any:
        import timm

        try:
            for sizing in _ANY_SIZE:
                with suppress(TypeError):
                    return timm.create_model(self.name, features_only=True, **sizing, **options)
            return timm.create_model(self.name, features_only=True, **options)
        except RuntimeError as error:
            if options:
                raise
            raise ValueError(f"timm cannot give the feature maps of {self.name}: {error}") from None


def _known(name: str) -> str:
    """Only the names that timm itself lists: `hf-hub:` and the like would fetch a model's definition."""
    import timm

    names = {*timm.list_models(), *timm.list_models(include_tags=True)}
    if name not in names:
        near = difflib.get_close_matches(name.lower(), names, n=4)
        remedy = f"Did you mean {listing(near)}?" if near else "timm.list_models() has its names."
        raise UserError(f"{config_path('name')}: timm has no model {name!r}. {remedy}")
    return name


def _stride_first(network: nn.Module) -> None:
    blocks: list[Any] = [block for block in network.modules() if type(block).__name__ == "Bottleneck"]
    if not blocks:
        raise ValueError(
            "caffe_style is for ResNets of 50 layers or more. For another network with timm's weights, set "
            "caffe_style=False, pretrained=True and, at the top level, load_from=None."
        )
    for block in blocks:
        block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride


def _freeze_through(network: nn.Module, last: str) -> None:
    """Up to the end of the module called `last`. timm may have wrapped it, or put underscores for dots."""
    wanted, has_begun = f".{last}.".replace("_", "."), False
    names = ((f".{name}.".replace("_", ".").removeprefix(".model"), module) for name, module in network.named_modules())
    modules = [(name.startswith(wanted), module) for name, module in names]
    if not any(is_inside for is_inside, _ in modules):
        raise ValueError(
            "This network has no stages that frozen_stages could count. Set frozen_stages=0, and name the parts to "
            "freeze with `freeze`."
        )
    for is_inside, module in modules:
        if has_begun and not is_inside:
            return
        has_begun |= is_inside
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
