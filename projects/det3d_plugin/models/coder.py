"""A box as ten numbers: x, y, ln length, ln width, z, ln height, sin yaw, cos yaw, vx and vy."""

import torch
from torch import Tensor


def encode(boxes: Tensor) -> Tensor:
    x, y, z, length, width, height, yaw, vx, vy = boxes.unbind(-1)
    return torch.stack([x, y, length.log(), width.log(), z, height.log(), yaw.sin(), yaw.cos(), vx, vy], dim=-1)


def decode(codes: Tensor) -> Tensor:
    x, y, length, width, z, height, sin, cos, vx, vy = codes.unbind(-1)
    return torch.stack([x, y, z, length.exp(), width.exp(), height.exp(), sin.atan2(cos), vx, vy], dim=-1)
