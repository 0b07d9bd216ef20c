"""A scene as plain data: posed meshes, and the views of them. Every renderer takes this.

Lengths are metres in a world whose z points up. Colours are linear RGB unless they are 8-bit.

A `key` names its content: within one run, equal keys mean equal arrays. So a renderer may keep what it has
uploaded from one scene to the next. A long run meets any number of keys, so that cache needs a limit.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.camera import Camera
from ...core.lens_remap import label_pinhole, picture_pinhole
from ...core.mesh import Mesh
from ...core.poses import Floats

if TYPE_CHECKING:  # Blender imports this module, and has only numpy
    from ...datasets.dump.records import Candidate, Frame

Color = tuple[float, float, float]
Vector = tuple[float, float, float]

BLACK: Color = (0.0, 0.0, 0.0)
WHITE: Color = (1.0, 1.0, 1.0)
NO_COLOR_ERROR = (0.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Texture:
    key: str
    pixels: NDArray[np.uint8]
    """(H, W, 3), with the top row first. It repeats."""


@dataclass(frozen=True)
class BoxProjection:
    """Textures that are projected onto a mesh along its own axes, so that it needs no UV map.

    A point of the mesh is looked up at `p = point * scale + offset`. The largest component of its normal `n`
    chooses (u, v), with v pointing up, as in Blender: x gives (sign(n.x) p.y, p.z), y gives
    (-sign(n.y) p.x, p.z), and z gives (-sign(n.z) p.y, p.x).
    """

    color: Texture
    """sRGB."""
    scale: Vector = (1.0, 1.0, 1.0)
    offset: Vector = (0.0, 0.0, 0.0)
    roughness: Texture | None = None
    """Grey values that replace the material's roughness."""
    normal: Texture | None = None
    """A tangent-space normal map, in OpenGL's convention."""


@dataclass(frozen=True)
class Material:
    """What one object changes of its mesh's own appearance. None keeps the mesh's value.

    The colour starts as that of `projection`, or else `base_color`, or else the mesh's own. `color_error` is
    applied to it, and the result is `color * tint + lift`. The other values are a Principled BSDF's.
    """

    base_color: Color | None = None
    projection: BoxProjection | None = None
    color_error: tuple[float, float, float] = NO_COLOR_ERROR
    """In the HSV of linear RGB: turns added to the hue, a factor of saturation, and a factor of value."""
    tint: Color = WHITE
    lift: Color = BLACK
    roughness: float | None = None
    metallic: float | None = None
    specular: float | None = None
    """0.5 reflects 4 % at normal incidence."""
    alpha: float | None = None
    transmission: float | None = None
    emission: float = 0.0
    """The surface gives off its colour times this."""


@dataclass(frozen=True)
class Light:
    """A lamp, in Blender's units. The camera does not see it.

    A white matte surface that faces it from a distance d has a radiance of `strength` / pi under a sun,
    `strength` / (2 pi d)^2 under a point, and `strength` / (pi d)^2 under a small area.
    """

    type: Literal["sun", "area", "point"]
    strength: float
    color: Color
    position: Vector
    target: Vector
    """A sun and an area shine from `position` towards it."""
    size_m: float
    """The side of a square area, or the diameter of a point or of a sun at `position`."""

    @property
    def angle_rad(self) -> float:
        """How wide it looks from its target."""
        return self.size_m / float(np.linalg.norm(np.subtract(self.position, self.target)))


@dataclass(frozen=True, eq=False)
class Hdri:
    key: str
    radiance: NDArray[np.float32]
    """(H, W, 3) equirectangular, with the zenith in the first row. Direction d is at the share
    0.5 - atan2(d.y, d.x) / 2 pi of its width."""
    is_levelled: bool = False
    """Whether its peaks were cut, so that a coarse copy lights a scene as well."""


@dataclass(frozen=True)
class World:
    """The light from all around, which is also the background: `strength` times `hdri`, or else `color`."""

    strength: float = 1.0
    color: Color = WHITE
    hdri: Hdri | None = None
    turn_deg: float = 0.0
    """A direction is turned by this about z before it is looked up in `hdri`."""


@dataclass(frozen=True, eq=False)
class Look:
    """All that domain randomization may change between two views. Views that share it share the object."""

    materials: tuple[Material, ...]
    """One for each of the scene's objects."""
    lights: tuple[Light, ...] = ()
    world: World | None = World()
    """None keeps the world of the recipe's .blend file."""


@dataclass(frozen=True)
class AnimatedFile:
    """A glTF file whose bones and first animation Blender plays, in a loop."""

    path: str
    to_metres: Vector


@dataclass(frozen=True, eq=False)
class SceneObject:
    name: str
    mesh_key: str
    mesh: Mesh
    """With its own appearance. Both sides of each face are seen."""
    world_from_model: Floats
    """4x4. That of an actor is rigid; that of clutter also scales, equally along each axis."""
    identity: int = 0
    """Its value in the identity array: k + 1 for actor k, and 0 for scenery."""
    role: Literal["actor", "prop", "clutter"] = "prop"
    animation: AnimatedFile | None = None
    """For a clip's target. Cycles shows this file at the view's time, of which `mesh` is the surface."""


@dataclass(frozen=True, eq=False)
class View:
    """One frame of the dump: a sampled viewpoint, a sensor of a rig, or a clip's camera at one time."""

    camera: Camera
    """It may have a lens. A renderer draws `picture_camera` and `label_camera`, which have none."""
    world_from_camera: Floats
    """4x4, in OpenCV's axes."""
    look: Look
    seed: int = 0
    """For a renderer's noise, and for the camera response."""
    number: int = 0
    """Of the view in its scene. The sensors of a rig share it."""
    time_s: float = 0.0
    moved: dict[int, SceneObject] = field(default_factory=dict)
    """What replaces some of the scene's objects in this view, by their index: the target of a clip."""
    record: "Frame | None" = None
    """What the dump stores about it, as far as that is known before rendering."""

    @property
    def picture_camera(self) -> Camera:
        return picture_pinhole(self.camera)

    @property
    def label_camera(self) -> Camera:
        """Without a lens, this is `picture_camera`."""
        return label_pinhole(self.camera) if self.camera.lens else self.camera


@dataclass(frozen=True, eq=False)
class Scene:
    number: int
    objects: tuple[SceneObject, ...]
    views: tuple[View, ...]
    requested: int = 0
    """How many instances the recipe asked for."""
    candidates: list["Candidate"] = field(default_factory=list)
    """Every placement that was tried, for the manifest."""
    files: dict[str, bytes] = field(default_factory=dict)
    """What the dump keeps once for the scene, by its path there: the surface of a clip's target."""

    def objects_in(self, view: View) -> list[SceneObject]:
        return [view.moved.get(index, obj) for index, obj in enumerate(self.objects)]
