"""A dump's frame as instances with masks, which is what every format starts from."""

from dataclasses import dataclass

import numpy as np

from ..bop.models import MeshFile
from ..dump.reader import Dump
from ..dump.records import Actor, Frame
from ..geometry.poses import Floats
from ..visibility.masks import InstanceMasks, masks_from_depth, masks_from_identity, split_identity
from ..visibility.profiles import PROFILES, ProfileName
from ..visibility.rasterizer import Instance


@dataclass(frozen=True)
class RigidTargets:
    """The labelled actors that have a pose, in the frame's order."""

    indices: list[int]
    """Into the frame's actors."""
    instances: list[Instance]
    masks: list[InstanceMasks]


def instance_of(dump: Dump, frame: Frame, actor: Actor) -> Instance:
    return Instance(
        MeshFile(dump.root / dump.model_of(frame, actor).file, 1.0).load_m(), frame.camera_from_model(actor)
    )


def rigid_targets(
    dump: Dump, frame: Frame, depth_m: Floats, profile: ProfileName, delta_mm: float
) -> RigidTargets:
    indices = [
        k for k, actor in enumerate(frame.actors) if actor.label_id is not None and not actor.deforming
    ]
    instances = [instance_of(dump, frame, frame.actors[k]) for k in indices]
    camera, measured_m = frame.camera.pinhole, np.where(np.isfinite(depth_m), depth_m, np.float32(0))
    if not PROFILES[profile].exclusive:
        masks = masks_from_depth(instances, camera, measured_m, PROFILES[profile], delta_mm / 1000)
    else:
        seen = split_identity(dump.identity(frame), len(frame.actors))
        masks = masks_from_identity(
            instances, camera, measured_m, PROFILES[profile], [seen[k] for k in indices]
        )
    return RigidTargets(indices, instances, masks)


def strays_from_pose(masks: InstanceMasks) -> bool:
    """Whether more of an instance's pixels lie beside its posed mesh than edge effects explain."""
    return masks.unexplained_count > 3 + 0.01 * masks.visible.count
