"""The keys of a recipe. The text under each is its entry in the manual's reference.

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
    """The lowest red, green and blue."""
    high: Color
    """The highest red, green and blue."""
    grey: bool = False
    """Takes one sample for all three channels."""


Colors = Annotated[list[Color], Meta(min_length=1)] | Literal["random"] | ColorRange


class Material(Section, kw_only=True):
    """Sampled anew for each instance. A key that is left out keeps the model's own value."""

    colors: Colors | None = None
    """The base colour, in place of the model's colours and texture."""
    roughness: ShareRange | None = None
    """From 0, which is polished, to 1, which is matte."""
    metallic: ShareRange | None = None
    """1 is metal."""
    specular: ShareRange | None = None
    """How strong the highlights of a non-metal are."""
    alpha: ShareRange | None = None
    """The opacity. Anything but 1 needs Cycles."""
    transmission: ShareRange | None = None
    """1 is clear glass, unless the model or these keys give it a colour or a roughness. Needs Cycles."""
    color_error: Share = 0.0
    """Allows for a scan's wrong colours. At 1, hue varies by up to 18 degrees, saturation by half and value
    by two stops."""
    preset: list[Name] = []
    """Named materials to sample from (docs/default-recipe.md#materials). The other keys override them. A name
    alone may stand for the whole `material`."""
    wear: ShareRange | None = None
    """How strongly stains and scratches show."""
    brushed: bool = False
    """Gives the surface fine parallel grooves."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.wear is not None or self.brushed) and self.colors is None and not self.preset:
            raise ValueError("`wear` and `brushed` go with `colors` or `preset`")


class Symmetry(Section, kw_only=True):
    axis: Vector
    """The direction of the axis of rotation, in the model file's frame."""
    order: Annotated[int, Meta(ge=2, le=360)] | Literal["continuous"]
    """How many equal turns make a full one."""
    offset: Vector = (0, 0, 0)
    """A point on the axis, in the file's frame and unit."""

    def __post_init__(self) -> None:
        if not any(self.axis):
            raise ValueError("`axis` has no direction")


class AutoSymmetries(Section, kw_only=True):
    """`symmetries: auto`, with its settings."""

    tolerance: Tolerance = DEFAULT_TOLERANCE
    """How far a symmetry may move the surface, as a share of the diameter."""
    texture: bool = False
    """Counts only the symmetries that keep the colours too."""


class Group(Section, kw_only=True):
    """An entry under `classes` or `distractors`."""

    models: str | list[str]
    """A model file, a folder of them, a BOP dataset, or a list. Textures and vertex colours are kept."""
    name: Name | None = None
    """Makes all the entry's models one class of this name. Without `name` or `id`, each model is a class,
    named after its file (docs/models.md#folders)."""
    id: Annotated[int, Meta(ge=0, le=999_999)] | None = None
    """Makes all the entry's models one class with this id. The default is the BOP id, or the next free
    one."""
    units: Unit | None = None
    """Required, unless the format has a default or states its own (docs/models.md#formats)."""
    scale: Positive | Annotated[tuple[Positive, ...], Meta(min_length=3, max_length=3)] = 1.0
    """One factor, or one for each axis."""
    up: Literal["x", "y", "z"] | None = None
    """The model's axis that points up when it stands upright. The default is z, and y for glTF."""
    count: CountRange = 1
    """The instances in a scene, for the entry as a whole. Its models take turns, so none repeats before each
    has been used."""
    zone: Name | None = None
    """The name of a spawn zone. The default is the first."""
    symmetries: list[Symmetry] | AutoSymmetries | Literal["auto"] | None = None
    """By default they are found, or taken from a BOP folder that declares any. A list is combined into BOP's
    full list, and tested. `auto` finds those of the shape alone (docs/models.md#symmetries)."""
    material: Material = field(default_factory=Material)
    """The default is the model's own."""
    split: bool = False
    """Makes each body of a STEP or 3MF file a model of its own."""
    choose: Annotated[int, Meta(ge=1)] | None = None
    """Each scene samples so many of the entry's models, and only those take turns. The default is all."""
    up_directions: dict[str, Annotated[list[Vector], Meta(min_length=1)]] = {}
    """For the `upright` poses of `scatter`, in place of `up`: by a model's file stem, directions in its axes
    to sample from."""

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
    """Standing on its base."""
    stable: NotNegative = 0.0
    """In a stable pose, each as often as the convex hull would tip into it."""
    tumbled: NotNegative = 0.0
    """In any orientation, touching the ground as if it were propped up."""

    def __post_init__(self) -> None:
        if not self.upright + self.stable + self.tumbled:
            raise ValueError("one of `upright`, `stable` and `tumbled` must be above 0")


class SpawnZone(Section, kw_only=True):
    name: Name
    """What a class's or the clutter's `zone` calls it."""
    center: Vector = (0, 0, 0)
    """The middle of the zone's box."""
    size: Extent = _NO_SIZE
    """The sides of the box. Required without `inside`."""
    placement: Literal["physics", "seat", "free", "scatter"] = "physics"
    """How instances are put down (docs/recipes.md#placement)."""
    attempts: Tries = 20
    """The tries for each instance. Every one is in the spawn manifest."""
    max_slope_deg: Annotated[float, Meta(ge=0, le=90)] = 20.0
    """For `seat` and `scatter`: the steepest surface that may carry an instance."""
    min_spacing_m: NotNegative = 0.0
    """The least distance between the centres of instances."""
    max_overlap: Share = 0.0
    """For `seat`: the share of a bounding box, seen from above, that another may cover. Meshes never
    cross."""
    surfaces: list[Name] = []
    """For `seat` and `scatter`: the props or `.blend` objects that may carry an instance. The default is
    any."""
    poses: PoseWeights = field(default_factory=lambda: PoseWeights(stable=1.0))
    """For `scatter`: how often each kind of pose is sampled."""
    inside: Name | None = None
    """A `mesh` or `bin` prop, or an object of `environment.blend`, to fill in place of `center` and `size`
    (docs/models.md#filling-a-bin)."""
    when_full: Literal["error", "warn"] = "error"
    """With `inside`: `error` ends the run at a scene whose parts do not all fit. `warn` renders what fits,
    down to `qa.min_placed_fraction`."""
    collision: Literal["hull", "concave"] | None = None
    """For `physics`: `concave`, the default with `inside`, lets parts nest and interlock. `hull`, the default
    elsewhere, is faster."""
    grow: bool = False
    """For `scatter`: the zone widens until every instance has a place. Only free places count as tries."""
    heaped: Share = 0.0
    """For `scatter`: the share of instances that are lowered, tilted, onto the others until they touch."""
    assume_up: bool = True
    """For `scatter`: if false, only a BOP model, or one with `up` or `up_directions`, has a way up. For
    `upright`, the others take a stable pose on a flat base."""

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
    """One pattern, or a list to sample from. `textures` takes its images from `environment.textures`."""
    colors: Colors | None = None
    """The pattern's colours."""
    roughness: ShareRange = (0.4, 0.9)
    """From 0, which is polished, to 1, which is matte."""
    feature_size_m: Positive = 0.5
    """The size of the pattern's features."""
    emission: NotNegativeRange = 0.0
    """How strongly the surface glows in its own colour."""


class Prop(Section, kw_only=True):
    name: Name
    """What a spawn zone's `inside` or `surfaces` calls it."""
    shape: Literal["plane", "box", "bin", "terrain", "room", "mesh"]
    """A `room` is a floor and four walls of one surface. The relief of a `terrain` spans the z of its
    `size`."""
    size: Extent = _NO_SIZE
    """Its sides. Required, except for a `mesh`."""
    center: Vector = (0, 0, 0)
    """Where it stands. Of a `mesh` this places the file's origin, or the middle of its underside if that
    origin is far."""
    rotation_deg: Vector = (0, 0, 0)
    """Turns about x, y and z."""
    surface: Surface = field(default_factory=Surface)
    """How it looks. A `mesh` gets this too, and not its file's materials."""
    model: str | None = None
    """For a `mesh`: the model file."""
    units: Unit | None = None
    """For a `mesh`: the file's unit."""
    up: Literal["x", "y", "z"] | None = None
    """For a `mesh`: the file's axis that points up."""
    chance: Share = 1.0
    """The probability that it is in a scene."""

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
    """The kind of lamp. The camera sees none of them."""
    strength: NotNegativeRange
    """In watts; for a sun, in watts a square metre."""
    temperature_k: KelvinRange = (4500.0, 7000.0)
    """The colour temperature. 6500 is white."""
    target: Vector = (0, 0, 0)
    """The point that it faces, and stands around."""
    distance_m: PositiveRange = 2.0
    """From `target`."""
    elevation_deg: ElevationRange = (30.0, 80.0)
    """Above the horizontal, as seen from `target`."""
    azimuth_deg: Range = (0.0, 360.0)
    """Around the vertical through `target`."""
    size_m: NotNegativeRange = 0.5
    """The side of an area lamp, or the diameter of a point lamp. A sun is as wide as this seen from
    `distance_m`."""
    colors: Colors | None = None
    """Its colour, in place of `temperature_k`."""
    chance: Share = 1.0
    """The probability that it is switched on."""


class Clutter(Section, kw_only=True):
    """Procedural objects. They are scenery, and fill the room that actors leave."""

    zone: Name
    """The spawn zone over whose surfaces they are scattered."""
    count: CountRange
    """How many. Those that find no place are left out."""
    size_m: PositiveRange
    """How large each is."""
    glowing: Share = 0.0
    """The share that shines like a screen."""
    kinds: Annotated[list[ClutterKind], Meta(min_length=1)] | None = None
    """The kinds to sample from. The default is all."""
    alike: Share = 0.0
    """The share that takes the material of one of the classes, where that replaces the model's colours."""


class Environment(Section, kw_only=True):
    blend: str | None = None
    """A `.blend` or `.glb` file. All that its active scene renders is scenery. Its world is used unless HDRIs
    or `ambient` are given. With fog or a holdout in it, each frame's labels take one more sample, without
    those."""
    props: list[Prop] = []
    """Fixed parts of the surroundings, such as a table or a bin."""
    lights: list[Light] = []
    """The lamps."""
    hdris: str | None = None
    """A folder of `.hdr` or `.exr` files, of which one is sampled and turned."""
    textures: str | None = None
    """A folder of images for the `textures` pattern, and for the ground of each `collage`. A subfolder with
    one colour map also supplies the `textures` pattern with its roughness and normal maps."""
    backgrounds: str | None = None
    """A folder of photographs, which replace the props' patterns and the clutter's prints
    (docs/default-recipe.md#backgrounds)."""
    ambient: NotNegativeRange | None = None
    """The strength of the world's light. The default is 1."""
    ambient_color: Color = (1.0, 1.0, 1.0)
    """The world's colour, without an HDRI."""
    blender_hdris: bool = False
    """Without `hdris`, uses the eight HDRIs that Blender ships, which groundtrace bundles."""
    level_hdris: bool = False
    """Cuts each HDRI's peaks, and scales it to white light of strength 1. Lamps then make the hard shadows,
    and a few samples are enough."""
    clutter: list[Clutter] = []
    """Procedural objects among the instances (docs/recipes.md#clutter-and-collages)."""
    redraw: Literal["scene", "view"] = "scene"
    """How often the lamps, the world, the props' surfaces and the materials are sampled. `general` and
    `clutter` have `view`; set `scene` if the views of a scene must agree in more than geometry."""


class CameraZone(Section, kw_only=True):
    name: Name
    """Each frame records it."""
    target: Vector = (0, 0, 0)
    """The middle of the box in which the camera looks at a random point."""
    target_size: Extent = (0, 0, 0)
    """The sides of that box."""
    distance_m: PositiveRange | None = None
    """From that point. A zone needs this, `object_size` or `world_from_camera`."""
    elevation_deg: ElevationRange = (25.0, 85.0)
    """Above the horizontal."""
    azimuth_deg: Range = (0.0, 360.0)
    """Around the vertical."""
    roll_deg: Range = 0.0
    """About the line of sight."""
    world_from_camera: Matrix | None = None
    """Fixes the camera, in place of all keys but `name` and `weight`. A 4x4 matrix, row by row, as hand-eye
    calibration gives it: from OpenCV's camera axes to the recipe's world, in metres with z up."""
    weight: Positive = 1.0
    """How often a view takes this zone."""
    aim_among: Count = 0
    """The camera stands in the same place, but looks at the most central of so many labelled instances,
    chosen at random."""
    object_size: PositiveRange | None = None
    """In place of `distance_m`: the share of the image's width that the median model's diagonal spans."""
    around: Literal["target", "instance"] = "target"
    """`instance` orbits the instance that `aim_among` chooses, keeps it somewhere in the middle of the image,
    and samples the distance log-uniformly."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.distance_m is not None and self.object_size is not None:
            raise ValueError("give only one of `distance_m` and `object_size`")
        if not (self.distance_m or self.object_size or self.world_from_camera):
            raise ValueError("give one of `distance_m`, `object_size` and `world_from_camera`")


class Intrinsics(Section, kw_only=True):
    fx: Positive
    """The horizontal focal length, in pixels."""
    fy: Positive
    """The vertical focal length."""
    cx: Number
    """The principal point's column. Whole numbers are pixel centres, as in OpenCV."""
    cy: Number
    """The principal point's row."""


class ResponseRanges(Section, kw_only=True):
    """What each image samples its `sensors.response.Response` from."""

    brightness: ShareRange | None = None
    """Meters the exposure so that the picture's mean luma is this, from 0 to 1."""
    exposure_ev: StopsRange = 0.0
    """Stops, added to what was metered."""
    warmth_ev: StopsRange = 0.0
    """White balance, in stops of red over blue."""
    tint_ev: StopsRange = 0.0
    """White balance, in stops of green over red and blue."""
    contrast: ContrastRange = 1.0
    """The tone curve's slope at middle grey. 1 is plain sRGB."""
    saturation: AmountRange = 1.0
    """0 is grey, and 1 changes nothing."""
    blur_px: AmountRange = 0.0
    """The standard deviation of a Gaussian blur."""
    shot_noise: ShareRange = 0.0
    """The standard deviation at white, as a share of white. It grows with the root of the light."""
    read_noise: ShareRange = 0.0
    """The standard deviation of constant noise, as a share of white."""
    sharpen: AmountRange = 0.0
    """The amount of an unsharp mask."""
    jpeg_quality: JpegQualityRange | None = None
    """Passes the picture through JPEG. The file is still a PNG."""


class Optics(Section, kw_only=True):
    """What a single camera and each sensor of a rig have."""

    resolution: tuple[Side, Side] | None = None
    """`[W, H]`. It rescales a `file` that has a size, and keeps its horizontal field of view. For a file
    without one, give the size at which it was calibrated."""
    fov_deg: Fov | None = None
    """The horizontal field of view through the lens. Give one of this, `intrinsics` and `file`."""
    intrinsics: Intrinsics | None = None
    """The camera matrix."""
    file: str | None = None
    """A calibration file (docs/cameras.md#calibration-files)."""
    distortion: Any = None
    """Coefficients in OpenCV's order. They replace the file's, and `[]` makes a pinhole."""
    distortion_model: str | None = None
    """The kind of lens (docs/cameras.md#lenses). A file with four coefficients needs it, unless it names a
    model itself."""


class SensorSection(Optics, kw_only=True):
    name: SensorName
    """Letters, digits, `_` and `-`. It becomes part of file names."""
    side: Literal["left", "right"] | None = None
    """Which camera of a `file` for a stereo pair. Sensors that do not say take the free sides in turn."""
    first_from_sensor: Matrix | None = None
    """A 4x4 matrix, row by row, that takes this sensor's points to the first one's frame. Axes are OpenCV's:
    x right, y down, z forward."""
    extrinsics: str | None = None
    """In place of `first_from_sensor`: a file with `R` and `T` of OpenCV's `stereoCalibrate`, with the first
    sensor as camera 1 and this one as camera 2."""
    units: Unit | None = None
    """The unit of that shift, by default `m`. OpenCV's `T` is in the unit that the board was measured in, so
    one of length 1 or more needs this key."""

    def __post_init__(self) -> None:
        # `mask_visib` and `scene_gt_info.json` would be taken for this sensor's files.
        if self.name.lower().startswith(("visib", "info", "coco", "modal")):
            raise ValueError("a sensor's `name` cannot start with visib, info, coco or modal, which BOP uses")


class CameraSection(Optics, kw_only=True):
    rig: Annotated[list[SensorSection], Meta(max_length=MAX_SENSORS)] = []
    """Up to 256 sensors that are rigidly joined, in place of the keys above (docs/cameras.md#rigs)."""
    zones: list[CameraZone] = []
    """Where viewpoints are sampled from."""
    response: ResponseRanges | None = None
    """Makes the picture from the render's linear light, in place of Blender's Filmic curve
    (docs/recipes.md#the-camera)."""
    zone_order: Literal["random", "in_turn"] = "random"
    """With `in_turn`, the views take the zones in their order, and go on from one scene to the next. The
    zones then have no `weight`, and a view that `qa` refuses does not move to another zone."""
    distance_m: PositiveRange | None = None
    """Replaces the distance of every zone."""
    zoom: PositiveRange = 1.0
    """A factor of the focal length, sampled for each scene. It goes with `fov_deg`, and a file that gives a
    lens of its own does not inherit it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zoom != 1 and self.fov_deg is None:
            raise ValueError("`zoom` goes with `fov_deg`, as a calibration is for one focal length")
        if self.zone_order == "in_turn" and any(zone.weight != 1 for zone in self.zones):
            raise ValueError("a zone's `weight` goes with `zone_order: random`")


class Render(Section, kw_only=True):
    engine: Engine = "cycles"
    """`raster` is many times as fast (docs/engines.md)."""
    samples: Samples = 32
    """Samples a pixel. A single one is taken at the pixel's centre, so edges are then smoothed only by the
    response's `blur_px`."""
    denoise: bool = True
    """Whether Cycles' picture passes through OpenImageDenoise."""
    bounces: Annotated[int, Meta(ge=1, le=64)] = 3
    """How often Cycles lets a ray of light bounce."""
    denoiser: Literal["fast", "high", "accurate"] = "high"
    """`fast` is the small network, and `high` the large one. `accurate` also cleans the albedo and normals
    that guide it, which takes three times as long."""
    quality: Quality | None = None
    """A preset for the keys above; a key in the same file overrides it. `fast` is 1 sample, 2 bounces and the
    `fast` denoiser, which is enough to train on. `fine` is 32 samples, 6 bounces and `accurate`."""


class Qa(Section, kw_only=True):
    min_visible_targets: Count = 1
    """The fewest labelled instances that a viewpoint must see."""
    min_depth_valid_percent: Annotated[float, Meta(ge=0, le=100)] = 0.0
    """The least share of a viewpoint's image that is not sky."""
    min_camera_clearance_m: NotNegative = 0.02
    """The least distance from the camera to any surface."""
    viewpoint_attempts: Tries = 100
    """The tries for each frame."""
    min_placed_fraction: Share = 0.5
    """The least share of a scene's instances that must find a place."""
    resting_clearance_m: Positive = 0.002
    """The largest gap under an instance that counts as resting."""
    max_floating_fraction: Share = 1.0
    """The largest share of a scene's instances that may float. `check` tests it too."""


class Bop(Section, kw_only=True):
    depth_scale: Positive = 0.1
    """Millimetres for each step of BOP's depth. An image that reaches further gets a coarser scale of its
    own."""


class TargetSection(Section, kw_only=True):
    model: str
    """A model file. A glTF file plays its first animation in a loop, with bones and shape keys."""
    name: Name | None = None
    """Its class's name. The default is the file's."""
    id: Annotated[int, Meta(ge=0, le=999_999)] | None = None
    """Its class's id."""
    units: Unit | None = None
    """As for a class."""
    scale: Positive = 1.0
    """A factor of its size."""
    up: Literal["x", "y", "z"] | None = None
    """As for a class."""


class View(Section, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$")]
    """Letters, digits, `_` and `-`."""
    motion: Literal["static", "translate", "arc", "follow"] = "static"
    """`translate` slides to `end_position`, `arc` circles `look_at`, and `follow` moves with the target."""
    position: Vector
    """Where the camera starts. With `follow`, its offset from the target."""
    look_at: Vector = (0, 0, 0)
    """The point that it faces."""
    end_position: Vector | None = None
    """For `translate`: where it ends."""
    arc_deg: Number = 90.0
    """For `arc`: how far it circles."""
    fov_deg: Fov | None = None
    """Its horizontal field of view. The default is the recipe's camera's."""

    def __post_init__(self) -> None:
        if (self.motion == "translate") != (self.end_position is not None):
            raise ValueError("`end_position` goes with `motion: translate`")
        if self.position == ((0, 0, 0) if self.motion == "follow" else self.look_at):
            raise ValueError("`position` is the very point that the camera looks at")


class DepthTest(Section, kw_only=True):
    tol_rel: NotNegative = 0.005
    """The tolerance, as a share of the depth. It should exceed the change in depth across half a pixel."""
    tol_min_m: NotNegative = 0.002
    """The least tolerance."""
    tol_max_m: NotNegative = 0.05
    """The greatest tolerance."""
    near_m: NotNegative = 0.05
    """A nearer point is outside the frustum."""

    def __post_init__(self) -> None:
        if self.tol_min_m > self.tol_max_m:
            raise ValueError("`tol_min_m` is above `tol_max_m`")


class Clip(Section, kw_only=True):
    fps: Annotated[float, Meta(ge=0.1, le=1000)] = 15.0
    """Frames a second."""
    target: TargetSection
    """The object that moves, and whose points are tracked."""
    kind: TargetKind = "object_moving"
    """What the exported sample calls the target."""
    motion: Literal["path", "fall"] = "path"
    """`path` moves it upright along a smooth curve through the points, with the model's x axis ahead. `fall`
    drops it from the first point in a random orientation."""
    path: Annotated[list[Vector], Meta(min_length=1)]
    """The points."""
    views: Annotated[list[View], Meta(min_length=1, max_length=64)]
    """The cameras."""
    depth_test: DepthTest = field(default_factory=DepthTest)
    """When a tracked point counts as visible (docs/clips.md#a-sample)."""
    min_visible_px: Annotated[int, Meta(ge=1)] = 10
    """The fewest pixels at which the target's state is `visible`."""


class Layout(Section, kw_only=True):
    """A kind of scene. Its numbers are factors of what the rest of the recipe says."""

    name: Name
    """A name for this kind of scene."""
    weight: Positive = 1.0
    """How often a scene takes it. The first scene takes the first layout."""
    instances: Share = 1.0
    """A factor of the classes' counts."""
    clutter: Share = 1.0
    """A factor of the counts of clutter and distractors."""
    spread: Positive = 1.0
    """A factor of the width of the spawn zones that `grow`."""
    heaped: Share = 0.0
    """The `heaped` of those zones."""


class Recipe(Section, kw_only=True):
    version: int = FORMAT_VERSION
    """The recipe format. A newer one is refused."""
    extends: str | None = None
    """A built-in recipe or another file. Mappings merge, and lists replace."""
    name: Name | None = None
    """The default is the file's stem."""
    seed: Seed = 0
    """If it is left out, a new run samples one, prints it and keeps it. A frame depends only on the recipe,
    the seed, and its scene and frame numbers."""
    scenes: Scenes = 1
    """How many arrangements of the objects are rendered."""
    frames: Frames = 4
    """The views of each scene, or a clip's length."""
    classes: list[Group] = []
    """The objects that get labels."""
    distractors: list[Group] = []
    """Objects that are in the dump, and get no label."""
    spawn_zones: list[SpawnZone] = []
    """Where the objects are placed."""
    environment: Environment = field(default_factory=Environment)
    """The scenery and the light."""
    camera: CameraSection
    """The camera, and where it stands."""
    render: Render = field(default_factory=Render)
    """The engine and its quality."""
    qa: Qa = field(default_factory=Qa)
    """What a scene and a viewpoint must satisfy. A viewpoint is tested with a few hundred rays, and a scene
    is placed up to three times. When the tries run out, the error counts the reasons."""
    bop: Bop = field(default_factory=Bop)
    """Settings of the run's BOP dataset."""
    clip: Clip | None = None
    """Makes each scene a video (docs/clips.md)."""
    recentre: Recentre = False
    """Moves the origin to the centre of the bounding box: of every model, or with `far` of those whose origin
    is far (docs/models.md#origins)."""
    fit_m: Positive | None = None
    """The size of model that this file's lengths were written for (docs/recipes.md#fitting-to-the-models)."""
    layouts: list[Layout] = []
    """Kinds of scene. `general` has five; with `layouts: null`, every scene has the counts that you give."""
    material: Material = field(default_factory=Material)
    """For every class and distractor. An entry's own keys override it, and its own preset replaces it."""
    randomize_materials: bool = False
    """Samples what a model's file and its `material` leave open: a whole material for a model with no colour,
    and otherwise the finish and a `color_error` of 0.45."""
    like: str | None = None
    """Real images to take the camera and the viewpoints from (docs/default-recipe.md#like-a-real-dataset)."""
