"""The JSON files of a dump. docs/dump-format.md describes every key.

Lengths are metres and world coordinates are north, east, down. Readers ignore keys they do not know.
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, convert, field, to_builtins

from ...core.camera import Camera, RigSensor
from ...core.lens import lens_keys, parse_lens
from ...core.poses import BLENDER_FROM_NED, Floats
from ...io.files import content_sha256
from ...models.symmetries import SearchSettings

FORMAT = "groundtrace-dump"
FORMAT_VERSION = 1
RIG_FORMAT_VERSION = 2
"""Of a dump with a rig or a lens, which a reader of version 1 would take for one pinhole."""

CAPTURE = "capture.json"
INDEX = "spawn_manifests.jsonl"
FRAME = "frame.json"

RGB = "rgb"
SEG = "seg"
DEPTH = "depth"
MANIFEST = "spawn_manifest"
CHANNELS = {RGB: "rgb.png", SEG: "seg.png", DEPTH: "depth.npy", MANIFEST: "spawn_manifest.json"}
"""The channels that every frame has, with the file that each is written to. Readers follow `Frame.files`."""

Row3 = tuple[float, float, float]
Row4 = tuple[float, float, float, float]
Matrix = tuple[Row4, Row4, Row4, Row4]
Byte = Annotated[int, Meta(ge=0, le=255)]
IdentityColor = tuple[Byte, Byte, Byte]
Natural = Annotated[int, Meta(ge=0)]
# A dump names its own files only: no path in it can lead elsewhere.
FileName = Annotated[str, Meta(pattern=r"^(\w+/)*\w+\.\w+$")]

Word = Annotated[str, Meta(pattern=r"^\w+$")]


def frame_name(number: int) -> str:
    return f"plugin_{number:06d}"


def identity_color(index: int) -> IdentityColor:
    """Actor `index`'s colour. An odd multiplier is a bijection on 24 bits, so none repeats or is black."""
    red, green, blue = ((index + 1) * 0x9E3779 % 2**24).to_bytes(3, "big")
    return red, green, blue


def to_dump(blender_from_x: Floats) -> Any:
    """A pose in Blender's world, as a dump stores it."""
    return (BLENDER_FROM_NED @ blender_from_x).tolist()


def point_to_dump(point_in_blender: Floats) -> Any:
    return (BLENDER_FROM_NED[:3, :3] @ point_in_blender).tolist()


def self_hash(content: dict[str, Any]) -> str:
    """The hash that a document carries under `sha256`, which covers all its other keys."""
    return content_sha256({key: value for key, value in content.items() if key != "sha256"})


def sealed(record: Struct) -> dict[str, Any]:
    content = to_builtins(record)
    return content | {"sha256": self_hash(content)}


class Ground(Struct):
    hit: bool
    clearance_m: float | None = None
    slope_deg: float | None = None
    surface: str | None = None

    def state(self, resting_clearance_m: float) -> Literal["resting", "floating", "sunk", "unsupported"]:
        if self.clearance_m is None:
            return "unsupported"
        if abs(self.clearance_m) <= resting_clearance_m:
            return "resting"
        return "floating" if self.clearance_m > 0 else "sunk"


class Actor(Struct, kw_only=True):
    name: str
    label: str | None
    """None for a distractor."""
    label_id: int | None
    pos: Row3
    world_from_model: Matrix
    color: IdentityColor
    model: FileName
    spawn: str
    """The id of the candidate in the spawn manifest."""
    ground: Ground
    deforming: bool = False
    """Whether its shape changes, so that `model` under the pose does not reproduce its pixels."""


class FrameCamera(Struct, kw_only=True):
    pos: Row3
    fov_deg: float
    zone: str | None
    policy: str
    width: Annotated[int, Meta(ge=1)]
    height: Annotated[int, Meta(ge=1)]
    K: tuple[Row3, Row3, Row3]
    world_from_camera: Matrix
    dist_coeffs: list[float] | UnsetType = UNSET
    dist_model: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        parse_lens(self.dist_coeffs or [], self.dist_model)  # so that a wrong lens is an error of the record

    @classmethod
    def of(cls, camera: Camera, blender_from_camera: Floats, zone: str | None, policy: str) -> "FrameCamera":
        return cls(
            pos=point_to_dump(blender_from_camera[:3, 3]),
            fov_deg=camera.fov_deg,
            zone=zone,
            policy=policy,
            width=camera.width,
            height=camera.height,
            K=camera.K.tolist(),
            world_from_camera=to_dump(blender_from_camera),
            **lens_keys(camera.lens),
        )

    @property
    def intrinsics(self) -> Camera:
        lens = parse_lens(self.dist_coeffs or [], self.dist_model)
        return Camera.from_matrix(self.K, self.width, self.height, lens)

    @property
    def camera_from_world(self) -> Floats:
        return np.linalg.inv(self.world_from_camera)


class ViewpointValidation(Struct, kw_only=True):
    accepted: bool
    attempts: int
    visible_targets: int
    depth_valid_percent: float
    rejections: dict[str, int] = {}


class ClipPlace(Struct):
    view: Natural
    time: Natural


SensorName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}\Z")]


class RigPlace(Struct):
    sensor: SensorName
    view: Natural
    """Within the scene. The rig's sensors share it, and it is their BOP image id."""


class Frame(Struct, kw_only=True):
    id: str
    scene: Natural
    index: Natural
    """Within the scene."""
    seed: int | None
    config_sha256: str = ""
    camera: FrameCamera
    viewpoint_validation: ViewpointValidation
    actors: list[Actor]
    env: dict[str, Any] = {}
    timings: dict[str, float] = {}
    clip: ClipPlace | None = None
    rig: RigPlace | UnsetType = UNSET
    files: dict[Word, FileName] = field(default_factory=CHANNELS.copy)
    """The file of each channel, in the frame's folder."""
    files_sha256: dict[FileName, str] = {}
    scene_files_sha256: dict[FileName, str] = {}
    """Files that the frames of a clip share, relative to the dump."""
    sha256: str = ""

    @property
    def image_id(self) -> int:
        """Its id in BOP."""
        return self.rig.view if self.rig else self.index

    def camera_from_model(self, actor: Actor) -> Floats:
        return self.camera.camera_from_world @ np.array(actor.world_from_model)


class Candidate(Struct, kw_only=True):
    id: str
    request: Natural
    """Which of the requested instances this was a try at placing."""
    attempt: int
    label: str | None
    model: str
    zone: str | None
    placement: str
    pos: Row3
    status: Literal["accepted", "refused"]
    actor: str | None = None
    reason: str | None = None
    detail: str | None = None
    ground: Ground | None = None


class Manifest(Struct, kw_only=True):
    frame: str
    scene: Natural
    seed: int | None
    requested: Natural
    planned: Natural
    accepted: Natural
    refused: Natural
    refusals: dict[str, int]
    candidates: list[Candidate]
    sha256: str = ""


class IndexLine(Struct):
    """One line of spawn_manifests.jsonl."""

    frame: str
    scene: int
    requested: int
    planned: int
    accepted: int
    refused: int
    sha256: str
    frame_sha256: str

    @classmethod
    def of(cls, frame: Frame, manifest: Manifest) -> "IndexLine":
        counts = manifest.requested, manifest.planned, manifest.accepted, manifest.refused
        return cls(frame.id, frame.scene, *counts, manifest.sha256, frame.sha256)


class Class(Struct):
    id: Natural
    name: str


class Model(Struct, kw_only=True):
    file: FileName
    name: str
    label_id: int | None
    obj_id: int | None
    """Its id in BOP, where one id is one mesh: the class's id for the first mesh of a class."""
    symmetries: dict[str, Any] = {}
    """As in BOP's models_info.json, so in millimetres."""
    symmetry_search: SearchSettings | UnsetType = UNSET
    """In place of `symmetries`: how a reader finds them from the mesh, so that no render waits for them."""
    model_from_file: list[float] | UnsetType = UNSET
    """If the model was centred: the 4x4 matrix, row by row, from its file's numbers to millimetres."""
    files_sha256: dict[FileName, str] = {}


class Identity(Struct):
    colors: list[IdentityColor] = []
    background: IdentityColor = (0, 0, 0)
    tolerance: int = 0
    rule: str = "Depth and identity come from the first surface on the ray that is not wholly transparent."


CONFIG_KEYS = (
    "seed",
    "recipe",
    "frames_per_scene",
    "camera",
    "spawn",
    "environment",
    "render",
    "qa",
    "bop",
    "clip",
)
"""What `config_sha256` covers. A new setting goes inside one of these, which are kept as stored."""


class Capture(Struct, kw_only=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    generator: dict[str, str] = {}
    units: str = "metres"
    coordinate_frame: str = "ned-z-down"
    blender_from_world: Matrix = field(default_factory=BLENDER_FROM_NED.tolist)

    seed: int | None = None
    recipe: str | None = None
    frames_per_scene: int | None = None
    camera: dict[str, Any] = {}
    spawn: dict[str, Any] = {}
    environment: dict[str, Any] = {}
    render: dict[str, Any] = {}
    qa: dict[str, Any] = {}
    bop: dict[str, Any] = {}
    clip: dict[str, Any] | None = None
    config_sha256: str = ""
    """Covers `CONFIG_KEYS`: all that decides what a scene looks like."""

    scenes: Natural = 0
    classes: list[Class] = []
    models: list[Model] = []
    identity: Identity = field(default_factory=Identity)
    sha256: str = ""

    @property
    def config(self) -> dict[str, Any]:
        return {key: to_builtins(getattr(self, key)) for key in CONFIG_KEYS}

    def __post_init__(self) -> None:
        convert([sensor.name for sensor in self.rig], list[SensorName])  # they become parts of file names

    @property
    def rig(self) -> list[RigSensor]:
        return convert(self.camera.get("rig", []), list[RigSensor])

    @property
    def sensors(self) -> list[str]:
        """The names of the rig's sensors, which a scene's frames take in turn. Without a rig, one is ""."""
        return [sensor["name"] for sensor in self.camera.get("rig", ())] or [""]

    @property
    def resting_clearance_m(self) -> float:
        return float(self.qa.get("resting_clearance_m", 0.002))
