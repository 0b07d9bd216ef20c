"""A run's BOP dataset. It is an ordinary export, made a scene at a time while the next scene renders."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

from ...core.errors import GroundtraceError, GroundtraceWarning
from ...core.mask import EMPTY, Mask
from ...core.messages import count
from ...core.poses import Floats
from ...datasets.bop.writer import MaskFolders
from ...datasets.dump.dataset import DumpDataset
from ...datasets.image import Image, MaskSource, render_masks
from ...datasets.reader import open_dataset
from ...formats.base import FinishedExport, PlacedScene, Summary
from ...formats.bop import BopFormat, DerivedImage, LabelledImage
from ...formats.driver import write_batch
from ...formats.export_folder import claim_folder, export_output, mark_complete
from ...formats.options import BopOptions
from ...formats.registry import ExportSettings
from ...io.files import exclusive, list_names
from ...labelling.masks import InstanceMasks
from ...labelling.options import MaskOptions
from ..recipe.plan import Plan
from .render_job import RunFolder

_CLASSES_SHOWN = 20


@dataclass(frozen=True, eq=False)
class RendererMasks:
    """What the raster engine knows of a frame that it has just stored."""

    visible_masks: list[Mask]
    """By the actor's index."""
    silhouettes: Mapping[int, Mask]
    """`Rendering.silhouettes`"""

    def visible(self, index: int) -> Mask:
        return self.visible_masks[index]

    def require_intact(self) -> None:
        """This process has just hashed the frame's files."""


class _RunBopFormat(BopFormat):
    """Reads and rasterizes only the masks that are written, and that the renderer has not supplied."""

    def __init__(self, dataset: DumpDataset, supplied: Mapping[str, RendererMasks]) -> None:
        super().__init__(BopOptions(), dataset)
        self._supplied = supplied

    def derive(self, source: Image, folders: MaskFolders | None) -> DerivedImage:
        if source.name in self._supplied:
            masks = cast(MaskSource, self._supplied[source.name])  # `label` gives the full masks
            instances = tuple(replace(one, masks=masks) for one in source.instances)
            source = replace(source, masks=masks, instances=instances)
        return super().derive(source, folders)

    def label(self, image: Image, depth_m: Floats | None) -> LabelledImage:
        if image.name not in self._supplied:
            return super().label(image, depth_m)
        invisible = {one.index + 1: EMPTY for one in image.instances if not one.mask_visib.count}
        masks = masks_with_silhouettes(image, {**self._supplied[image.name].silhouettes, **invisible})
        return LabelledImage(image, masks, depth_m, [])


def masks_with_silhouettes(image: Image, silhouettes: Mapping[int, Mask]) -> list[InstanceMasks]:
    """As `render_masks`, for an image whose renderer gave `Rendering.silhouettes`."""
    others = image.with_instances(one for one in image.instances if one.index + 1 not in silhouettes)
    masks = dict(zip(others.instances, render_masks(others, MaskOptions()), strict=True))
    for instance in image.instances:
        if (full := silhouettes.get(instance.index + 1)) is not None:
            masks[instance] = InstanceMasks(full, instance.mask_visib, full.box, full.count, full.count)
    return [masks[instance] for instance in image.instances]


def label_scene(
    run: RunFolder,
    scene: int,
    frame_ids: list[str],
    supplied: Mapping[str, RendererMasks] | None = None,
) -> Summary:
    """`supplied` is by frame. It saves time, and changes no file."""
    dataset = DumpDataset(run.dump, {scene: frame_ids})
    with exclusive(run.work / "capture.lock", run.root, wait=True):
        claim_folder(run.bop, ExportSettings.of("bop", {}), run.dump.capture.config_sha256)
    writer = _RunBopFormat(dataset, supplied or {})
    (batch,) = writer.batches([PlacedScene(dataset.scenes[0], "train_pbr")])
    with exclusive(run.work / "locks" / f"derive-{scene:06d}", run.bop, wait=True):
        return write_batch(writer, export_output(run.bop, run.work), batch)


def require_poses(run: RunFolder, labels: Summary) -> None:
    """Fails a run whose images got no pose at all, and says why. The dump is kept."""
    if labels.instances:
        return
    if any(instance.deforming for instance in open_dataset(run.root)[0].instances):
        return  # what deforms has no pose, and is labelled by its masks and tracks
    cause = f"no pose was labelled in {count(labels.images, 'image')}: "
    if labels.removed:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in labels.removed.most_common())
        remedy = "Aim the camera at the spawn zones, and check the models' units"
        raise GroundtraceError(run.root, f"{cause}every one was left out ({reasons})", remedy)
    first = run.dump.frame(run.dump.frame_ids()[0])
    refusals = run.dump.manifest(first).refusals
    if refusals:
        reasons = ", ".join(f"{number:,} {reason}" for reason, number in refusals.items())
        remedy = "Give the objects more room, and check the models' units"
        raise GroundtraceError(run.root, f"{cause}no target could be placed ({reasons})", remedy)
    remedy = "Give the recipe objects that are no distractors, and a count above 0"
    raise GroundtraceError(run.root, f"{cause}no scene has a target", remedy)


def warn_of_unseen_classes(run: RunFolder, plan: Plan) -> None:
    """Names the classes that no image shows, once every shard has labelled its scenes."""
    if len(list_names(run.bop / "train_pbr")) < plan.recipe.scenes:
        return
    unseen = dict(plan.classes)
    if plan.recipe.clip:  # its target may deform, and then has no pose
        unseen.pop(plan.models[-1].label_id or 0, None)
    class_ids = {model.obj_id: model.label_id or 0 for model in plan.models}
    for image in open_dataset(run.bop):
        for instance in image.instances:
            unseen.pop(class_ids[instance.obj_id], None)
        if not unseen:
            return
    names = [f"`{name}`" for name in unseen.values()]
    if len(names) > _CLASSES_SHOWN:
        names[_CLASSES_SHOWN:] = [f"and {len(names) - _CLASSES_SHOWN:,} more"]
    remedy = "Unless the run is meant to hold negatives, raise the number of scenes or the counts"
    warnings.warn(f"No image shows {', '.join(names)}. {remedy}.", GroundtraceWarning, stacklevel=2)


def write_models(run: RunFolder) -> None:
    dataset = DumpDataset(run.dump, {})
    with exclusive(run.work / "locks" / "models", run.bop, wait=True):
        BopFormat(BopOptions(), dataset).finish(FinishedExport(dataset, export_output(run.bop, run.work), []))


def mark_labelled(run: RunFolder) -> None:
    mark_complete(run.bop, run.dump.root, dump_sha256=run.dump.sha256())
