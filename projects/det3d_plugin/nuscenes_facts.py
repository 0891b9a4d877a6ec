"""nuScenes' sensors and classes, and the rules of its detection benchmark."""

CAMERAS = ("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
"""DETR3D's weights are tied to this order."""
COLUMNS = ("x", "y", "z", "intensity", "ring")
POINT_RANGE = (-51.2, -51.2, -5.0, 51.2, 51.2, 3.0)
OWN_BODY = 1.0
"""A sweep's points that are nearer than this in both x and y are the car's own."""

_VEHICLE, _CYCLE = ("vehicle.moving", "vehicle.parked"), ("cycle.with_rider", "cycle.without_rider")
CLASSES = {
    "car": (50, _VEHICLE),
    "truck": (50, _VEHICLE),
    "construction_vehicle": (50, _VEHICLE),
    "bus": (50, ("vehicle.moving", "vehicle.stopped")),
    "trailer": (50, _VEHICLE),
    "barrier": (30, ("", "")),
    "motorcycle": (40, _CYCLE),
    "bicycle": (40, _CYCLE),
    "pedestrian": (40, ("pedestrian.moving", "pedestrian.standing")),
    "traffic_cone": (30, ("", "")),
}
"""Within how many metres each is scored, and the attributes that it is given when it moves and when it does not."""
MOVING_SPEED = 0.2
ATTRIBUTES = (
    *(*_VEHICLE, "vehicle.stopped", *_CYCLE),
    *("pedestrian.moving", "pedestrian.standing", "pedestrian.sitting_lying_down"),
)
UNSCORED = {"barrier": ("AVE", "AAE"), "traffic_cone": ("AOE", "AVE", "AAE")}
RACK = "static_object.bicycle_rack"
CATEGORIES = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "bicycle", "motorcycle")},
    **{f"vehicle.bus.{kind}": "bus" for kind in ("bendy", "rigid")},
    **{
        f"human.pedestrian.{kind}": "pedestrian" for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "vehicle.construction": "construction_vehicle",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
}
