"""An image with its posed objects, whatever it is stored as. Pixels are read or rendered when first used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..core.camera import Box, Camera
from ..core.errors import RESTORE_FILE, InputError
from ..core.mask import Mask
from ..core.mesh import Mesh
from ..core.point_cloud import normals_of, points_from_depth
from ..core.poses import Floats, transform
from ..io.images import read_rgb
from ..io.mesh.model_files import read_mesh
from ..labelling.forked_process import fork_safe
from ..labelling.masks import InstanceMasks, depths_alone, masks_from_depth, masks_from_identity
from ..labelling.options import PROFILES, MaskOptions
from ..labelling.rasterizer import PosedMesh
from ..models.keypoints import canonical_pose, farthest_points
from ..models.remesh import resampled
from ..models.symmetries import SearchSettings, Symmetries
from .splits import RENDERED_SPLIT


@dataclass(frozen=True, eq=False)
class DatasetModel:
    obj_id: int
    file: Path | None
    """None where a BOP dataset describes the model but lacks its mesh."""
    metres_per_unit: float
    """Of the file."""
    info: dict[str, Any] = field(default_factory=dict)
    """Its entry in models_info.json, or as much of one as is known."""
    info_file: Path = Path()
    info_metres_per_unit: float = 0.001
    symmetry_search: SearchSettings | None = None
    """If set, `info` lacks the symmetries, which are found from the mesh when they are first needed."""

    @cached_property
    def symmetries_m(self) -> Symmetries:
        if self.symmetry_search:
            from ..models.symmetry_search import cached_symmetries  # loads scipy

            return cached_symmetries(self.read_m(appearance=True), self.symmetry_search)
        declared = Symmetries.from_bop(self.info, self.info_file, f"object {self.obj_id}")
        return declared.in_frame(np.diag([self.info_metres_per_unit] * 3 + [1]))

    def read_m(self, *, appearance: bool = False) -> Mesh:
        assert self.file
        return read_mesh(self.file, appearance=appearance).scaled(self.metres_per_unit)

    def farthest_points_m(self, count: int) -> Floats:
        """(count, 3) keypoints spread over the surface. A shorter list is the start of a longer one."""
        return farthest_points(resampled(self.read_m()).vertices, count)


class MeshSource(Protocol):
    def load_m(self) -> Mesh: ...


class DepthSource(Protocol):
    def read_m(self, camera: Camera) -> Floats:
        """Planar depth, with 0 where there is no measurement."""


class MaskSource(Protocol):
    """The masks of one image's instances, by index."""

    def full(self, index: int) -> Mask: ...

    def visible(self, index: int) -> Mask: ...

    def silhouette_px(self, index: int) -> float:
        """The pixels of the whole silhouette, those beyond the image's edge included."""

    def require_intact(self) -> None:
        """Raises InputError if the image's files are not fit to derive a dataset from."""


@dataclass(frozen=True, eq=False)
class ImageMask(Mask):
    """A mask that knows its image, so that `np.asarray` gives the whole (H, W) array."""

    camera: Camera

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.over(self.camera.image), dtype=dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Instance:
    """One object in an `Image`.

    Attributes:
        index: Its place in scene_gt.json, or among the frame's actors.
        obj_id: Its mesh's id in BOP. None for a distractor.
        class_id: The key of its name in `Dataset.classes`. None for a distractor.
        camera_from_model: Its pose as a 4x4 matrix, in metres and OpenCV's axes.
        canonical_camera_from_model: The same for all poses that a declared symmetry makes look alike.
        mask: Its amodal mask inside the image. From a dump this is rendered, which needs OpenGL.
        mask_visib: The part of `mask` that is not occluded. `np.asarray` turns either into (H, W) booleans.
        visib_fract: The visible share of its silhouette.
        mesh_m: Its model's `vertices` in metres, and its `faces`.
        deforming: Whether its shape changes, so that no rigid pose describes it.

    Raises:
        InputError: On reading a mask or a mesh whose file is missing or damaged.

    Example:
        >>> pixels = np.asarray(image.instances[0].mask_visib)
    """

    index: int
    obj_id: int | None
    class_id: int | None
    camera_from_model: Floats
    deforming: bool = False
    is_rendered: bool = True
    """False for an object that has a pose but was hidden from the renderer."""
    camera: Camera = field(repr=False)
    masks: MaskSource | None = field(default=None, repr=False)
    """None in an image that is yet to be labelled."""
    model: MeshSource = field(repr=False)
    about_model: DatasetModel | None = field(default=None, repr=False)
    declared_box_m: Mesh | None = field(default=None, repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    """What names it in its dataset, as COCO annotations record it."""

    @cached_property
    def mask(self) -> ImageMask:
        assert self.masks
        return self._in_image(self.masks.full(self.index))

    @cached_property
    def mask_visib(self) -> ImageMask:
        assert self.masks
        return self._in_image(self.masks.visible(self.index))

    def _in_image(self, mask: Mask) -> ImageMask:
        return ImageMask(mask.box, mask.pixels, self.camera)

    @property
    def visib_fract(self) -> float:
        assert self.masks
        return min(1.0, self.mask_visib.count / max(self.masks.silhouette_px(self.index), 1))

    @property
    def canonical_camera_from_model(self) -> Floats:
        if not (self.about_model and self.about_model.symmetries_m and (box := self.model_box_m)):
            return self.camera_from_model
        return canonical_pose(self.camera_from_model, self.about_model.symmetries_m, box.centre)

    @property
    def mesh_m(self) -> Mesh:
        return self.model.load_m()

    @property
    def model_box_m(self) -> Mesh | None:
        """The model's bounding box. None where the shape is unknown, or changes."""
        if self.deforming or (isinstance(self.model, AbsentMesh) and not self.declared_box_m):
            return None
        return self.declared_box_m or Mesh.box(*self.mesh_m.bounds)


@dataclass(frozen=True)
class AbsentMesh:
    """A placeholder for a model that the dataset lacks. That is an error only once the mesh is needed."""

    error: InputError

    def load_m(self) -> Mesh:
        raise self.error


@dataclass(frozen=True, eq=False, kw_only=True)
class Image:
    """One image of a `Dataset`, with its camera and its posed objects. It can be pickled.

    Attributes:
        name: Unique in its dataset, and fit to be a file's stem.
        split: The folder of its split, such as `train_pbr` or `test`. In a run it is `train_pbr`.
        scene: The name of its scene.
        sensor: The name of its sensor, which is empty in a scene that has only one.
        image_id: Its number within the scene.
        number: Its number within the whole dataset.
        camera: `camera.K`, `camera.width` and `camera.height`. Pixel (u, v) is centred on exactly (u, v).
            `camera.project(points)` also follows `camera.lens`, which is None for a pinhole.
        camera_from_world: 4x4, in metres. None where the dataset does not say.
        instances: One `Instance` for each object, hidden ones and distractors included.
        rgb: (H, W, 3) uint8. `rgb_file` is where it is stored.
        depth_m: (H, W) float32 planar depth, with 0 for no measurement. None if there is no depth image.
        object_coordinates_m: (H, W, 3) float32: the point of its model that each pixel shows. NaN where no
            object with a class is seen. From a BOP dataset this is rendered, which needs OpenGL.
        normals: (H, W, 3) float32 unit vectors in the camera's frame, at the same pixels.

    Raises:
        InputError: On reading a channel whose file is missing or damaged.

    Example:
        >>> image = groundtrace.open_dataset("run")[0]
        >>> poses = [instance.camera_from_model for instance in image.instances]
    """

    name: str = ""
    split: str = RENDERED_SPLIT
    scene: str = ""
    sensor: str = ""
    image_id: int = 0
    number: int = 0
    camera: Camera
    camera_from_world: Floats | None = field(default=None, repr=False)
    instances: tuple[Instance, ...] = field(repr=False)
    rgb_file: Path | None = None
    unsaved_rgb: NDArray[np.uint8] | None = field(default=None, repr=False)
    """The colours of an image that has no file."""
    depth: DepthSource | None = field(default=None, repr=False)
    masks: MaskSource | None = field(default=None, repr=False)
    has_identity: bool = False
    """Whether it was rendered with an instance id for each pixel, as a dump's frames are."""
    is_corrected: bool = False
    """Whether a pose was changed after rendering, so that the masks follow the poses and not those ids."""
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    """What names it in its dataset, as `trace` follows it."""

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        rgb = read_rgb(self.require_rgb_file()) if self.unsaved_rgb is None else self.unsaved_rgb
        return np.require(rgb, requirements="W")  # Pillow's arrays are read-only, of which PyTorch warns

    @cached_property
    def depth_m(self) -> Floats | None:
        return self.depth.read_m(self.camera) if self.depth else None

    @cached_property
    def object_coordinates_m(self) -> Floats:
        return surface_map(self, "object_coordinates_m")

    @cached_property
    def normals(self) -> Floats:
        return surface_map(self, "normals")

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.camera.width, self.camera.height

    def require_rgb_file(self) -> Path:
        if self.rgb_file is None:
            cause = f"image {self.image_id}: the image file is missing"
            raise InputError(self.scene, cause, RESTORE_FILE)
        return self.rgb_file

    def require_intact(self) -> None:
        """Raises InputError unless a dump's files match their hashes, and BOP's labels their poses."""
        self.require_rgb_file()
        if self.masks:
            self.masks.require_intact()

    def with_instances(self, instances: Iterable[Instance]) -> "Image":
        """The same image with other instances. What has been read already is not read again."""
        image = replace(self, instances=tuple(instances))
        vars(image).update({name: vars(self)[name] for name in ("rgb", "depth_m") if name in vars(self)})
        return image

    def without_distractors(self) -> "Image":
        return self.with_instances(one for one in self.instances if one.class_id is not None)


def posed_meshes(image: Image) -> list[PosedMesh]:
    loaded = {model: model.load_m() for model in {instance.model for instance in image.instances}}
    return [PosedMesh(loaded[instance.model], instance.camera_from_model) for instance in image.instances]


@fork_safe
def render_masks(image: Image, options: MaskOptions) -> list[InstanceMasks]:
    """Each instance's masks, from its mesh, its pose and the image's depth."""
    posed = posed_meshes(image)
    profile = PROFILES[options.profile]
    if profile.exclusive and image.has_identity and not image.is_corrected and image.depth_m is not None:
        seen = [instance.mask_visib for instance in image.instances]
        return masks_from_identity(posed, image.camera, image.depth_m, profile, seen)
    unrendered = {place for place, instance in enumerate(image.instances) if not instance.is_rendered}
    return masks_from_depth(posed, image.camera, image.depth_m, profile, options.delta_mm / 1000, unrendered)


@fork_safe
def render_depths(image: Image) -> list[tuple[Box, Floats]]:
    """Each instance's planar depth over a box of the image, as if nothing hid it. NaN where it is not."""
    return depths_alone(posed_meshes(image), image.camera, PROFILES["exact"])


def with_rendered_masks(image: Image, options: MaskOptions) -> Image:
    """The same image, with masks that were rendered under these options."""
    indices = [instance.index for instance in image.instances]
    masks = RenderedMasks(dict(zip(indices, render_masks(image, options), strict=True)))
    return image.with_instances(replace(instance, masks=masks) for instance in image.instances)


@dataclass(frozen=True)
class RenderedMasks:
    by_index: dict[int, InstanceMasks]

    def full(self, index: int) -> Mask:
        return self.by_index[index].full

    def visible(self, index: int) -> Mask:
        return self.by_index[index].visible

    def silhouette_px(self, index: int) -> float:
        return self.by_index[index].canvas_count

    def require_intact(self) -> None:
        """They come from no file."""


class InstanceSurface(NamedTuple):
    instance: Instance
    box: Box
    points_m: Floats
    """(H, W, 3) over `box`, in the camera's frame. NaN where the instance is not."""

    def object_coordinates_m(self) -> Floats:
        return transform(np.linalg.inv(self.instance.camera_from_model), self.points_m)

    def normals(self) -> Floats:
        return normals_of(self.points_m)


def whole_surfaces(image: Image) -> Iterator[InstanceSurface]:
    """Each instance as if nothing hid it. This renders, and so needs OpenGL."""
    for instance, (box, depth_m) in zip(image.instances, render_depths(image), strict=True):
        yield InstanceSurface(instance, box, points_from_depth(depth_m, image.camera, box))


def visible_surfaces(image: Image) -> Iterator[InstanceSurface]:
    """The visible part of each instance that has a class.

    A render's depth is exact. Any other may be a sensor's, so it is used only beside the posed model.
    """
    image = image.without_distractors()
    has_exact_depth = image.has_identity and not image.is_corrected
    rendered = [] if has_exact_depth else render_depths(image)
    for place, instance in enumerate(image.instances):
        mask = instance.mask_visib
        depth_m = np.zeros(mask.box.shape)
        if image.depth_m is not None:
            depth_m[:] = image.depth_m[mask.box.within(image.camera.image)]
        if rendered and (shared := rendered[place][0] & mask.box).area:
            box, of_model_m = rendered[place]
            of_model_m = of_model_m[shared.within(box)]
            np.copyto(depth_m[shared.within(mask.box)], of_model_m, where=np.isfinite(of_model_m))
        depth_m[~mask.pixels | (depth_m <= 0)] = np.nan
        yield InstanceSurface(instance, mask.box, points_from_depth(depth_m, image.camera, mask.box))


def surface_map(image: Image, channel: str) -> Floats:
    """(H, W, 3) float32 of one of `InstanceSurface`'s methods, with NaN where no object is seen."""
    values = np.full((*image.camera.image.shape, 3), np.nan, dtype=np.float32)
    for surface in visible_surfaces(image):
        if surface.box.area:
            crop = getattr(surface, channel)()
            np.copyto(values[surface.box.within(image.camera.image)], crop, "same_kind", np.isfinite(crop))
    return values
