"""BOP as trainers and bop_toolkit assume it: centred models, a pinhole behind `cam_K`, and JPEG images.

It is the base of `bop-challenge` and `bop-webdataset`. Plain `bop` keeps the source's own frames and lens.
"""

from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from ..core.camera import Camera
from ..core.errors import InputError
from ..core.poses import Floats, pose
from ..datasets.bop.image_files import MaskFiles
from ..datasets.dataset import Dataset, DatasetScene
from ..datasets.image import Image, Instance
from ..io.files import content_sha256, read_bytes
from ..io.images import encode_jpeg, encode_png, is_stored_upright
from ..labelling.masks import InstanceMasks
from .base import Batch, FinishedExport
from .bop import BopFormat, LabelledImage
from .options import StandardBopOptions
from .undistort import undistort_colors, undistort_labels, undistorted_camera

_JPEG_QUALITY = 95
_CENTRED_WITHIN = 1e-5
"""Of the model's size along each axis. A file's rounding leaves a centred model this far off."""


class View(NamedTuple):
    """Images of a scene that were taken together."""

    scene: DatasetScene
    places: list[int]


class ViewGroup(DatasetScene):
    """Views from any scenes, which are written together."""

    def __init__(self, number: int, views: list[View]) -> None:
        self._views = views
        self.name = f"{number:06d}"
        self.number = number

    def renamed(self, image: Image, view_index: int) -> Image:
        return image

    def __len__(self) -> int:
        return sum(len(view.places) for view in self._views)

    def __iter__(self) -> Iterator[Image]:
        for scene, views in groupby(enumerate(self._views), key=lambda numbered: numbered[1].scene):
            opened = copy(scene)  # what it reads is let go of with the copy
            for view_index, view in views:
                for place in view.places:
                    yield self.renamed(opened.image(place), view_index)

    def image(self, place: int) -> Image:
        return list(self)[place]

    def sha256(self) -> str:
        parts = groupby(self._views, key=lambda view: view.scene)
        return content_sha256([[scene.sha256(), [view.places for view in views]] for scene, views in parts])


class StandardBopFormat(BopFormat):
    Options: ClassVar[type[StandardBopOptions]] = StandardBopOptions

    def __init__(self, options: StandardBopOptions, dataset: Dataset) -> None:
        super().__init__(options, dataset)
        for model in self._models.values():
            if model.file is None:
                cause = f"there is no mesh for object {model.obj_id}, and the evaluation needs one"
                raise InputError(model.info_file.parent, cause, f"Add obj_{model.obj_id:06d}.ply")
            mesh_m = model.read_m()
            if (np.abs(mesh_m.centre) > _CENTRED_WITHIN * np.ptp(mesh_m.bounds, axis=0)).any():
                self._shifts_m[model.obj_id] = -mesh_m.centre

    @classmethod
    def revision(cls, options: StandardBopOptions) -> int:
        return 2

    def source_sha256(self, batch: Batch) -> str:
        shifts = {str(obj_id): shift.tolist() for obj_id, shift in self._shifts_m.items()}
        return content_sha256([super().source_sha256(batch), shifts])

    def exported_camera(self, camera: Camera) -> Camera:
        return camera if self.options.keep_lens else undistorted_camera(camera)

    def exported_pose(self, instance: Instance) -> Floats:
        if instance.obj_id not in self._shifts_m:
            return instance.camera_from_model
        return instance.camera_from_model @ pose(np.eye(3), -self._shifts_m[instance.obj_id])

    def _undistorts(self, image: Image) -> bool:
        return image.camera.lens is not None and not self.options.keep_lens

    def label(self, image: Image, depth_m: Floats | None) -> LabelledImage:
        stored = _stored_masks(image)
        if self._undistorts(image):
            undistorted, masks, depth_m = undistort_labels(image, depth_m, stored, self.options)
            notes = ["Images with a lens were undistorted, so undistort your real ones to the same cam_K"]
            return LabelledImage(undistorted, masks, depth_m, notes)
        if stored is not None:
            return LabelledImage(image, stored, depth_m, [])
        return super().label(image, depth_m)

    def encode_color(self, image: Image, split: str) -> tuple[str, bytes]:
        """JPEG in a rendered split, where loaders expect it. Any other split loses nothing."""
        is_rendered = split.endswith(self.split_suffix)
        file = image.require_rgb_file()
        suffix = file.suffix.lower().replace("jpeg", "jpg")
        if self._undistorts(image):
            rgb = undistort_colors(image.rgb, image.camera)
        elif (is_rendered and suffix != ".jpg") or not is_stored_upright(file):  # loaders ignore EXIF
            rgb = image.rgb
        else:
            return suffix, read_bytes(file)
        return (".jpg", encode_jpeg(rgb, _JPEG_QUALITY)) if is_rendered else (".png", encode_png(rgb))

    def finish(self, export: FinishedExport) -> None:
        super().finish(export)
        if self._shifts_m:
            obj_ids = ", ".join(map(str, self._shifts_m))
            export.notes.append(f"Centred, as `model_from_source` in models_info.json says: obj_id {obj_ids}")


def _stored_masks(image: Image) -> list[InstanceMasks] | None:
    """A BOP dataset keeps the masks that it has, since published results rest on them."""
    if not isinstance(image.masks, MaskFiles):
        return None
    stored = [image.masks.stored_masks(instance.index, image.depth_m) for instance in image.instances]
    if None in stored:
        return None
    image.require_intact()
    return list(filter(None, stored))
