"""The keys of a recipe. docs/recipes.md describes each.

Positions are metres in Blender's world, where z points up. A range is one number or [low, high].
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ...core.poses import Unit
from ...datasets.dump.clip_surface import TargetKind
from ...datasets.dump.records import Matrix, SensorName
from ...models.symmetries import DEFAULT_TOLERANCE, TOLERANCE_RANGE

FORMAT_VERSION = 1
MAX_ACTORS = 5_000
MAX_SENSORS = 256

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
NotNegative = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, le=MAX_ACTORS)]
Tries = Annotated[int, Meta(ge=1, le=10_000)]
Seed = Annotated[int, Meta(ge=0, le=2**53)]
Scenes = Annotated[int, Meta(ge=1, le=1_000_000)]
Frames = Annotated[int, Meta(ge=1, le=100_000)]
Samples = Annotated[int, Meta(ge=1, le=65_536)]
Side = Annotated[int, Meta(ge=8, le=16_384)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Fov = Annotated[float, Meta(ge=1, le=170)]
Elevation = Annotated[float, Meta(ge=-90, le=90)]
Kelvin = Annotated[float, Meta(ge=1500, le=15_000)]
ClutterKind = Literal["carton", "vessel", "gadget", "lump", "cable", "frame", "panel"]
Pattern = Literal["plain", "wood", "concrete", "soil", "tiles", "textures", "collage"]
Recentre = bool | Literal["far"]
Tolerance = Annotated[float, Meta(ge=TOLERANCE_RANGE[0], le=TOLERANCE_RANGE[1])]
Engine = Literal["cycles", "raster"]
Quality = Literal["fast", "fine"]

Vector = tuple[Number, Number, Number]
Extent = tuple[NotNegative, NotNegative, NotNegative]
Color = tuple[Share, Share, Share]
# Not `tuple[X, X]`: msgspec corrupts memory on a union of a bounded number and a fixed-length tuple.
_TWO = Meta(min_length=2, max_length=2)
Range = Number | Annotated[tuple[Number, ...], _TWO]
PositiveRange = Positive | Annotated[tuple[Positive, ...], _TWO]
NotNegativeRange = NotNegative | Annotated[tuple[NotNegative, ...], _TWO]
ShareRange = Share | Annotated[tuple[Share, ...], _TWO]
CountRange = Count | Annotated[tuple[Count, ...], _TWO]
KelvinRange = Kelvin | Annotated[tuple[Kelvin, ...], _TWO]
ElevationRange = Elevation | Annotated[tuple[Elevation, ...], _TWO]
Stops = Annotated[float, Meta(ge=-20, le=20)]
StopsRange = Stops | Annotated[tuple[Stops, ...], _TWO]
Amount = Annotated[float, Meta(ge=0, le=10)]
AmountRange = Amount | Annotated[tuple[Amount, ...], _TWO]
Contrast = Annotated[float, Meta(ge=0.1, le=10)]
ContrastRange = Contrast | Annotated[tuple[Contrast, ...], _TWO]
JpegQuality = Annotated[int, Meta(ge=1, le=100)]
JpegQualityRange = JpegQuality | Annotated[tuple[JpegQuality, ...], _TWO]

QUALITIES: dict[str, dict[str, Any]] = {
    "fast": {"samples": 1, "bounces": 2, "denoise": True, "denoiser": "fast"},
    "fine": {"samples": 32, "bounces": 6, "denoise": True, "denoiser": "accurate"},
}
"""What each named quality stands for under `render`."""


_NO_SIZE = (0.0, 0.0, 0.0)
"""The very object that a `size` has when its key was left out."""


def bounds(value: float | Annotated[tuple[float, ...], _TWO]) -> tuple[float, float]:
    return (value[0], value[1]) if isinstance(value, tuple) else (value, value)


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if isinstance(value, tuple) and len(value) == 2 and name != "resolution" and value[0] > value[1]:
                raise ValueError(f"`{name}` is {list(value)}, but a range is [low, high]")


class ColorRange(Section, kw_only=True):
    """Red, green and blue are sampled between `low` and `high`: each by itself, or with `grey` together."""

    low: Color
    high: Color
    grey: bool = False


Colors = Annotated[list[Color], Meta(min_length=1)] | Literal["random"] | ColorRange


class Material(Section, kw_only=True):
    """Sampled anew for each instance. A key that is left out keeps the model's own value."""

    colors: Colors | None = None
    roughness: ShareRange | None = None
    metallic: ShareRange | None = None
    specular: ShareRange | None = None
    alpha: ShareRange | None = None
    transmission: ShareRange | None = None
    color_error: Share = 0.0
    """How far the model's colours may be from the real object's, as those of a scan are."""
    preset: list[Name] = []
    """Named materials to sample from. The other keys override them."""
    wear: ShareRange | None = None
    """How strongly stains and scratches show."""
    brushed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.wear is not None or self.brushed) and self.colors is None and not self.preset:
            raise ValueError("`wear` and `brushed` go with `colors` or `preset`")


class Symmetry(Section, kw_only=True):
    axis: Vector
    order: Annotated[int, Meta(ge=2, le=360)] | Literal["continuous"]
    offset: Vector = (0, 0, 0)

    def __post_init__(self) -> None:
        if not any(self.axis):
            raise ValueError("`axis` has no direction")


class AutoSymmetries(Section, kw_only=True):
    """`symmetries: auto`, with its settings."""

    tolerance: Tolerance = DEFAULT_TOLERANCE
    texture: bool = False


class Group(Section, kw_only=True):
    """An entry under `classes` or `distractors`."""

    models: str | list[str]
    name: Name | None = None
    id: Annotated[int, Meta(ge=0, le=999_999)] | None = None
    units: Unit | None = None
    scale: Positive | Annotated[tuple[Positive, ...], Meta(min_length=3, max_length=3)] = 1.0
    up: Literal["x", "y", "z"] | None = None
    count: CountRange = 1
    zone: Name | None = None
    symmetries: list[Symmetry] | AutoSymmetries | Literal["auto"] | None = None
    """None takes those of a models_info.json that declares any, and otherwise has them found."""
    material: Material = field(default_factory=Material)
    split: bool = False
    """Whether each body of a STEP or 3MF file is a model of its own."""
    choose: Annotated[int, Meta(ge=1)] | None = None
    """How many of the entry's models one scene takes its instances from."""
    up_directions: dict[str, Annotated[list[Vector], Meta(min_length=1)]] = {}
    """By a model's name: directions in its axes, of which `scatter` samples one in place of `up`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.symmetries == "auto":
            self.symmetries = AutoSymmetries()
        for name, directions in self.up_directions.items():
            if not all(map(any, directions)):
                raise ValueError(f"`up_directions` of `{name}` has a direction of no length")


class PoseWeights(Section, kw_only=True):
    """How often `scatter` sets an instance down in each way."""

    upright: NotNegative = 0.0
    stable: NotNegative = 0.0
    tumbled: NotNegative = 0.0

    def __post_init__(self) -> None:
        if not self.upright + self.stable + self.tumbled:
            raise ValueError("one of `upright`, `stable` and `tumbled` must be above 0")


class SpawnZone(Section, kw_only=True):
    name: Name
    center: Vector = (0, 0, 0)
    size: Extent = _NO_SIZE
    placement: Literal["physics", "seat", "free", "scatter"] = "physics"
    attempts: Tries = 20
    max_slope_deg: Annotated[float, Meta(ge=0, le=90)] = 20.0
    min_spacing_m: NotNegative = 0.0
    max_overlap: Share = 0.0
    surfaces: list[Name] = []
    poses: PoseWeights = field(default_factory=lambda: PoseWeights(stable=1.0))
    inside: Name | None = None
    """The bin that this zone fills."""
    when_full: Literal["error", "warn"] = "error"
    collision: Literal["hull", "concave"] | None = None
    grow: bool = False
    """Whether it widens when it is crowded, so that every instance finds a place."""
    heaped: Share = 0.0
    """The share of the instances that are dropped onto the others."""
    assume_up: bool = True
    """If not, only a BOP model or one with `up` stands upright, and the others take a stable pose."""

    @property
    def is_concave(self) -> bool:
        return self.collision == "concave" or (self.collision is None and self.inside is not None)

    def __post_init__(self) -> None:
        super().__post_init__()
        scatters = self.poses != PoseWeights(stable=1.0) or self.grow or self.heaped or not self.assume_up
        if self.placement != "scatter" and scatters:
            raise ValueError("`poses`, `grow`, `heaped` and `assume_up` go with `placement: scatter`")
        if self.placement == "scatter" and self.max_overlap:
            raise ValueError("`max_overlap` goes with `placement: seat`")
        if self.placement != "physics" and (self.inside or self.collision):
            raise ValueError("`inside` and `collision` go with `placement: physics`")
        if self.inside is None and self.size is _NO_SIZE:
            raise ValueError("missing key `size`, or `inside`")
        if self.inside is None and self.when_full != "error":
            raise ValueError("`when_full` goes with `inside`")
        if self.inside and (any(self.size) or any(self.center) or self.min_spacing_m or self.surfaces):
            raise ValueError("a zone with `inside` takes no `size`, `center`, `min_spacing_m` or `surfaces`")


class Surface(Section, kw_only=True):
    pattern: Pattern | Annotated[list[Pattern], Meta(min_length=1)] = "plain"
    colors: Colors | None = None
    roughness: ShareRange = (0.4, 0.9)
    feature_size_m: Positive = 0.5
    emission: NotNegativeRange = 0.0


class Prop(Section, kw_only=True):
    name: Name
    shape: Literal["plane", "box", "bin", "terrain", "room", "mesh"]
    size: Extent = _NO_SIZE
    center: Vector = (0, 0, 0)
    rotation_deg: Vector = (0, 0, 0)
    surface: Surface = field(default_factory=Surface)
    model: str | None = None
    units: Unit | None = None
    up: Literal["x", "y", "z"] | None = None
    chance: Share = 1.0
    """Of being in a scene."""

    def __post_init__(self) -> None:
        if self.shape == "mesh":
            if self.model is None or any(self.size):
                raise ValueError("a mesh needs a `model`, and takes no `size`")
        elif self.model or self.units or self.up:
            raise ValueError("`model`, `units` and `up` go with `shape: mesh`")
        elif self.size is _NO_SIZE:
            raise ValueError("missing key `size`")
        elif not all(self.size[: 2 if self.shape in ("plane", "terrain") else 3]):
            raise ValueError(f"`size` of a {self.shape} cannot be {list(self.size)}")


class Light(Section, kw_only=True):
    type: Literal["sun", "area", "point"]
    strength: NotNegativeRange
    temperature_k: KelvinRange = (4500.0, 7000.0)
    target: Vector = (0, 0, 0)
    distance_m: PositiveRange = 2.0
    elevation_deg: ElevationRange = (30.0, 80.0)
    azimuth_deg: Range = (0.0, 360.0)
    size_m: NotNegativeRange = 0.5
    colors: Colors | None = None
    """In place of `temperature_k`."""
    chance: Share = 1.0
    """Of being switched on."""


class Clutter(Section, kw_only=True):
    """Procedural objects. They are scenery, and fill the room that actors leave."""

    zone: Name
    count: CountRange
    size_m: PositiveRange
    glowing: Share = 0.0
    kinds: Annotated[list[ClutterKind], Meta(min_length=1)] | None = None
    alike: Share = 0.0
    """The share that takes the material of one of the classes, where that replaces the model's colours."""


class Environment(Section, kw_only=True):
    blend: str | None = None
    props: list[Prop] = []
    lights: list[Light] = []
    hdris: str | None = None
    textures: str | None = None
    backgrounds: str | None = None
    """A folder of photographs, which the props and the printed clutter show."""
    ambient: NotNegativeRange | None = None
    ambient_color: Color = (1.0, 1.0, 1.0)
    blender_hdris: bool = False
    """Without `hdris`, use those that Blender ships."""
    level_hdris: bool = False
    clutter: list[Clutter] = []
    redraw: Literal["scene", "view"] = "scene"
    """How often the lights, the world, the props' surfaces and the materials are sampled."""


class CameraZone(Section, kw_only=True):
    name: Name
    target: Vector = (0, 0, 0)
    target_size: Extent = (0, 0, 0)
    distance_m: PositiveRange | None = None
    elevation_deg: ElevationRange = (25.0, 85.0)
    azimuth_deg: Range = (0.0, 360.0)
    roll_deg: Range = 0.0
    world_from_camera: Matrix | None = None
    """Fixes the camera, in place of all keys but `name` and `weight`. In metres and OpenCV's axes."""
    weight: Positive = 1.0
    aim_among: Count = 0
    """Look at the most central of so many labelled instances, chosen at random, and not at `target`."""
    object_size: PositiveRange | None = None
    """In place of `distance_m`: the share of the image's width that a model of the median size spans."""
    around: Literal["target", "instance"] = "target"
    """`instance` orbits a random labelled instance, and samples the distance log-uniformly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.distance_m is not None and self.object_size is not None:
            raise ValueError("give only one of `distance_m` and `object_size`")
        if not (self.distance_m or self.object_size or self.world_from_camera):
            raise ValueError("give one of `distance_m`, `object_size` and `world_from_camera`")


class Intrinsics(Section, kw_only=True):
    fx: Positive
    fy: Positive
    cx: Number
    cy: Number


class ResponseRanges(Section, kw_only=True):
    """What each image samples its `sensors.response.Response` from."""

    brightness: ShareRange | None = None
    """The mean that the exposure is metered for, before `exposure_ev` is added."""
    exposure_ev: StopsRange = 0.0
    warmth_ev: StopsRange = 0.0
    tint_ev: StopsRange = 0.0
    contrast: ContrastRange = 1.0
    saturation: AmountRange = 1.0
    blur_px: AmountRange = 0.0
    shot_noise: ShareRange = 0.0
    read_noise: ShareRange = 0.0
    sharpen: AmountRange = 0.0
    jpeg_quality: JpegQualityRange | None = None


class Optics(Section, kw_only=True):
    """What a single camera and each sensor of a rig have."""

    resolution: tuple[Side, Side] | None = None
    fov_deg: Fov | None = None
    intrinsics: Intrinsics | None = None
    file: str | None = None
    distortion: Any = None
    distortion_model: str | None = None


class SensorSection(Optics, kw_only=True):
    name: SensorName
    side: Literal["left", "right"] | None = None
    """Which camera of a `file` that describes a stereo pair."""
    first_from_sensor: Matrix | None = None
    extrinsics: str | None = None
    units: Unit | None = None
    """Of the shift in `first_from_sensor` or in a calibration."""

    def __post_init__(self) -> None:
        # `mask_visib` and `scene_gt_info.json` would be taken for this sensor's files.
        if self.name.lower().startswith(("visib", "info", "coco", "modal")):
            raise ValueError("a sensor's `name` cannot start with visib, info, coco or modal, which BOP uses")


class CameraSection(Optics, kw_only=True):
    rig: Annotated[list[SensorSection], Meta(max_length=MAX_SENSORS)] = []
    zones: list[CameraZone] = []
    response: ResponseRanges | None = None
    zone_order: Literal["random", "in_turn"] = "random"
    distance_m: PositiveRange | None = None
    """Replaces that of every zone."""
    zoom: PositiveRange = 1.0
    """A factor of the focal length, sampled for each scene."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zoom != 1 and self.fov_deg is None:
            raise ValueError("`zoom` goes with `fov_deg`, as a calibration is for one focal length")
        if self.zone_order == "in_turn" and any(zone.weight != 1 for zone in self.zones):
            raise ValueError("a zone's `weight` goes with `zone_order: random`")


class Render(Section, kw_only=True):
    engine: Engine = "cycles"
    samples: Samples = 32
    denoise: bool = True
    bounces: Annotated[int, Meta(ge=1, le=64)] = 3
    denoiser: Literal["fast", "high", "accurate"] = "high"
    quality: Quality | None = None
    """Stands for the keys of `QUALITIES` that its file leaves out."""


class Qa(Section, kw_only=True):
    min_visible_targets: Count = 1
    min_depth_valid_percent: Annotated[float, Meta(ge=0, le=100)] = 0.0
    min_camera_clearance_m: NotNegative = 0.02
    viewpoint_attempts: Tries = 100
    min_placed_fraction: Share = 0.5
    resting_clearance_m: Positive = 0.002
    max_floating_fraction: Share = 1.0


class Bop(Section, kw_only=True):
    depth_scale: Positive = 0.1


class TargetSection(Section, kw_only=True):
    model: str
    name: Name | None = None
    id: Annotated[int, Meta(ge=0, le=999_999)] | None = None
    units: Unit | None = None
    scale: Positive = 1.0
    up: Literal["x", "y", "z"] | None = None


class View(Section, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$")]
    motion: Literal["static", "translate", "arc", "follow"] = "static"
    position: Vector
    look_at: Vector = (0, 0, 0)
    end_position: Vector | None = None
    arc_deg: Number = 90.0
    fov_deg: Fov | None = None

    def __post_init__(self) -> None:
        if (self.motion == "translate") != (self.end_position is not None):
            raise ValueError("`end_position` goes with `motion: translate`")
        if self.position == ((0, 0, 0) if self.motion == "follow" else self.look_at):
            raise ValueError("`position` is the very point that the camera looks at")


class DepthTest(Section, kw_only=True):
    tol_rel: NotNegative = 0.005
    tol_min_m: NotNegative = 0.002
    tol_max_m: NotNegative = 0.05
    near_m: NotNegative = 0.05

    def __post_init__(self) -> None:
        if self.tol_min_m > self.tol_max_m:
            raise ValueError("`tol_min_m` is above `tol_max_m`")


class Clip(Section, kw_only=True):
    fps: Annotated[float, Meta(ge=0.1, le=1000)] = 15.0
    target: TargetSection
    kind: TargetKind = "object_moving"
    motion: Literal["path", "fall"] = "path"
    path: Annotated[list[Vector], Meta(min_length=1)]
    views: Annotated[list[View], Meta(min_length=1, max_length=64)]
    depth_test: DepthTest = field(default_factory=DepthTest)
    min_visible_px: Annotated[int, Meta(ge=1)] = 10


class Layout(Section, kw_only=True):
    """A kind of scene. Its numbers are factors of what the rest of the recipe says."""

    name: Name
    weight: Positive = 1.0
    instances: Share = 1.0
    clutter: Share = 1.0
    """Also of the distractors."""
    spread: Positive = 1.0
    """Of the width of the spawn zones that `grow`."""
    heaped: Share = 0.0
    """For those zones."""


class Recipe(Section, kw_only=True):
    version: int = FORMAT_VERSION
    extends: str | None = None
    name: Name | None = None
    seed: Seed = 0
    scenes: Scenes = 1
    frames: Frames = 4
    classes: list[Group] = []
    distractors: list[Group] = []
    spawn_zones: list[SpawnZone] = []
    environment: Environment = field(default_factory=Environment)
    camera: CameraSection
    render: Render = field(default_factory=Render)
    qa: Qa = field(default_factory=Qa)
    bop: Bop = field(default_factory=Bop)
    clip: Clip | None = None
    recentre: Recentre = False
    fit_m: Positive | None = None
    """The size of model that this file's lengths were written for. See `loader.fitted`."""
    layouts: list[Layout] = []
    material: Material = field(default_factory=Material)
    """For every class and distractor. An entry's own keys override it."""
    randomize_materials: bool = False
    """Samples what a model's file and its `material` leave open."""
    like: str | None = None
