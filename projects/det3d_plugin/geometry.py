"""3D boxes and the matrices that move them.

A box is (x, y, z, length, width, height, yaw, vx, vy): its gravity centre in metres, and its heading counter-clockwise
from +x, along which its length lies. A matrix is 4 x 4 and acts on column vectors.
"""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

UNIT_BOX = (0, 0, 0, 1, 1, 1, 0, 0, 0)
CORNERS = np.array(list(itertools.product((0.5, -0.5), repeat=3)))
"""Of a unit box. The first four are its front."""
EDGES = np.array([(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1])


def rigid(translations: np.ndarray, quaternions: np.ndarray) -> np.ndarray:
    """(N, 4, 4) from (N, 3) and (N, 4) in the order w, x, y, z. NaN where a quaternion is no rotation."""
    is_sound = np.nan_to_num(np.linalg.norm(quaternions, axis=1), posinf=0) > 1e-6
    matrices = np.tile(np.eye(4), (len(translations), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = np.nan, translations
    if is_sound.any():
        matrices[is_sound, :3, :3] = Rotation.from_quat(np.roll(quaternions[is_sound], -1, axis=1)).as_matrix()
    return matrices


def inverted(matrices: np.ndarray) -> np.ndarray:
    """Of rigid ones."""
    inverse = np.zeros_like(matrices) + np.eye(4)
    inverse[..., :3, :3] = turn = np.swapaxes(matrices[..., :3, :3], -1, -2)
    inverse[..., :3, 3:] = -turn @ matrices[..., :3, 3:]
    return inverse


def yaws_of(quaternions: np.ndarray) -> np.ndarray:
    """Where each turns +x to, seen from above."""
    w, x, y, z = quaternions.T
    return np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def moved_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """points: (..., 3). matrix: 4 x 4, or its first three rows."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def moved_boxes(boxes: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """(N, 9) by one matrix, or each by its own. A matrix may also mirror, and scale evenly."""
    linear, level = matrices[..., :3, :3], matrices[..., :2, :2]
    centres = (linear @ boxes[:, :3, None])[..., 0] + matrices[..., :3, 3]
    headings = np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])])
    (x, y), velocities = (level @ headings[..., None])[..., 0].T, (level @ boxes[:, 7:9, None])[..., 0]
    sizes = boxes[:, 3:6] * np.linalg.norm(linear[..., 2], axis=-1, keepdims=True)
    return np.column_stack([centres, sizes, np.arctan2(y, x), velocities])


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """(N, 8, 3)."""
    along, across, up = np.moveaxis(CORNERS * boxes[:, None, 3:6], 2, 0)
    cos, sin = np.cos(boxes[:, 6:7]), np.sin(boxes[:, 6:7])
    return np.stack([along * cos - across * sin, along * sin + across * cos, up], axis=2) + boxes[:, None, :3]


def contains(boxes: np.ndarray, points: np.ndarray, margin: float = 0) -> np.ndarray:
    """Whether each of the `boxes` (..., 9) holds its one of the `points` (..., 3). They broadcast."""
    x, y, z = np.moveaxis(points - boxes[..., :3], -1, 0)
    cos, sin = np.cos(boxes[..., 6]), np.sin(boxes[..., 6])
    offsets = np.stack([x * cos + y * sin, y * cos - x * sin, z], axis=-1)
    return (np.abs(offsets) <= boxes[..., 3:6] / 2 + margin).all(axis=-1)


def in_range(boxes: np.ndarray, point_range: tuple[float, ...]) -> np.ndarray:
    """Whether each centre is strictly inside, seen from above."""
    return np.all((boxes[:, :2] > point_range[:2]) & (boxes[:, :2] < point_range[3:5]), axis=1)
