"""All that a scene's files say about one image, in a form that can be sent to a worker."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.camera import Camera
from ...core.mask import Mask
from .coco import Annotation, Coco
from .image_files import read_mask
from .layout import MaskFolder
from .scene import Poses, Scene


@dataclass(frozen=True)
class StoredImage:
    image_id: int
    camera: Camera
    poses: Poses
    image_file: Path | None
    info_rows: list[dict[str, Any]] | None
    """None, here and below, when the scene has no such file or folder at all."""
    full_files: dict[int, Path] | None
    visible_files: dict[int, Path] | None
    annotations: list[Annotation] | None
    coco_image: dict[str, Any] | None

    @classmethod
    def read(
        cls, scene: Scene, coco: Coco | None, image_id: int, camera: Camera | None = None
    ) -> "StoredImage":
        def files(folder: MaskFolder) -> dict[int, Path] | None:
            names = folder.names.get(image_id, {})
            return {index: folder.path / name for index, name in names.items()} if folder.names else None

        rows = (
            scene.info.rows(image_id) if image_id in scene.info else [] if scene.info.path.exists() else None
        )
        return cls(
            image_id,
            camera or scene.camera(image_id),
            scene.poses(image_id),
            scene.image_file(image_id),
            rows,
            files(scene.full_masks),
            files(scene.visible_masks),
            coco.annotations.get(image_id, []) if coco else None,
            coco.images.get(image_id) if coco else None,
        )

    def read_masks(self, files: dict[int, Path] | None) -> dict[int, Mask] | None:
        return (
            None if files is None else {index: read_mask(path, self.camera) for index, path in files.items()}
        )


def read_coco(scene: Scene) -> Coco | None:
    return Coco.read_or_empty(scene.stream.coco_file) if scene.stream.coco_file.exists() else None


def annotations_by_index(annotations: list[Annotation], visible: list[int]) -> dict[int, Annotation] | None:
    """Attributes annotations to instances: by `gt_id`, or else as one each for the visible ones, in order."""
    if all(annotation.gt_id is not None for annotation in annotations):
        by_index = {annotation.gt_id or 0: annotation for annotation in annotations}
        return by_index if len(by_index) == len(annotations) else None
    return dict(zip(visible, annotations, strict=True)) if len(visible) == len(annotations) else None
