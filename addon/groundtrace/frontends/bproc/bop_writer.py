"""`write_bop`: takes the place of `bproc.writer.write_bop` in people's own scripts."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from ...core.errors import InputError
from ...core.frustum import touches
from ...core.mesh import Mesh
from ...core.poses import METRES_PER, Unit, transform
from ...datasets.bop.append import AppendSettings, UnsavedDepth, append_frames
from ...datasets.bop.edit_history import read_runs
from ...datasets.bop.image_files import fitting_depth_scale
from ...datasets.bop.layout import Stream, subfolders
from ...datasets.bop.models import INFO_NAME, MeshFile, Models, info_entry
from ...datasets.bop.scene import root_camera
from ...datasets.image import Image, RenderedMasks
from ...io.files import json_bytes, read_json
from ...io.mesh.model_files import read_mesh, write_ply
from ...jobs.journal import Change, edit_in_place
from ...labelling.options import Drop, LabelOptions, ProfileName
from ...models.symmetry_search import find_symmetries
from ...synth.capture.depsgraph.frames import CapturedFrame
from ...synth.capture.mesh_cache import MeshCache
from ...synth.capture.targets import ModelIds, Target, warn
from ...synth.capture.verify import Verifier, warn_if_nothing_is_seen
from .script_scene import color_for, depth_for, read_script_scene, require_targets
from .worker_pool import rasterizing_pool

# What the depth test needs besides one step of the PNG, on slopes, as a share of the distance.
_SLOPE_MARGIN = 3e-4
_FAR_REMEDY = "If they did not fall out of the scene, check that its unit is the metre, or raise the limit"

SymmetryChoice = Literal["none", "auto", "texture"]

_SYMMETRY_KEYS = ("symmetries_discrete", "symmetries_continuous")
_SEARCH_KEY = "symmetry_search"
"""Says how a model's symmetries were found, so that one which has none is not searched in every call."""


def write_bop(
    output_dir: str | os.PathLike[str],
    target_objects: Sequence[Any] | None = None,
    depths: Sequence[Any] | None = None,
    colors: Sequence[Any] | None = None,
    color_file_format: str = "PNG",
    dataset: str = "",
    append_to_existing_output: bool = True,
    depth_scale: float = 1.0,
    jpg_quality: int = 95,
    save_world2cam: bool = True,
    ignore_dist_thres: float = 100.0,
    m2mm: bool | None = None,
    annotation_unit: Unit = "mm",
    frames_per_chunk: int = 1000,
    calc_mask_info_coco: bool = True,
    delta: float = 0.015,
    num_worker: int | None = None,
    *,
    profile: ProfileName = "exact",
    drop: Drop = "none",
    symmetries: SymmetryChoice = "none",
) -> None:
    """Adds the scene's frames to a BOP dataset, with masks that were verified against the render.

    The arguments up to `num_worker` are those of `bproc.writer.write_bop`.

    Args:
        output_dir: With `dataset`, the dataset's folder.
        target_objects: What gets labels; each needs a `category_id`. An empty stands for its children.
            By default, every mesh that is rendered.
        depths: The depth in metres, one image for each camera pose, as rendered.
        colors: One image for each camera pose.
        color_file_format: "PNG" or "JPEG".
        dataset: A folder inside `output_dir`. It also limits the default targets to that `bop_dataset_name`.
        append_to_existing_output: Whether the folder may exist already.
        depth_scale: The millimetres in one step of a depth PNG.
        jpg_quality: From 1 to 100.
        save_world2cam: Whether scene_camera.json gets the cameras' poses.
        ignore_dist_thres: An object more metres than this from the camera gets no label.
        m2mm: Deprecated. Any value means `annotation_unit="mm"`.
        annotation_unit: Of poses and models: "m", "dm", "cm" or "mm".
        frames_per_chunk: The images in one scene's folder.
        calc_mask_info_coco: Whether to write masks, scene_gt_info.json and COCO.
        delta: How far, in metres, depth that is not exact may lie from a surface. Under the profiles
            "blenderproc" and "bop_toolkit" it is the tolerance of BOP's visibility test.
        num_worker: The processes that rasterize. By default one for each 24 frames, up to one a core.
        profile: Where in a pixel masks are sampled, and what counts as visible.
        drop: Which poses to leave out: "none", those "outside" the image, or all that are "invisible".
        symmetries: "auto" finds each model's symmetries for models_info.json; "texture" minds colours too.

    Raises:
        InputError: An argument cannot be used, no pose would be labelled, or the render contradicts a
            target's model or pose. Nothing was written.
        FileExistsError: The folder exists, and appending is off.

    Example:
        >>> data = bproc.renderer.render()
        >>> groundtrace.write_bop("out", [mug, drill], data["depth"], data["colors"])
    """
    if m2mm is not None:
        warnings.warn(
            "m2mm is deprecated. As in BlenderProc, any value means annotation_unit='mm'.",
            DeprecationWarning,
            2,
        )
        annotation_unit = "mm"
    file_format = color_file_format.upper().replace("JPG", "JPEG")
    for name, is_valid, remedy in (
        ("color_file_format", file_format in ("PNG", "JPEG"), "Give PNG or JPEG"),
        ("annotation_unit", annotation_unit in ("m", "dm", "cm", "mm"), "Give m, dm, cm or mm"),
        ("depth_scale", 0 < depth_scale < np.inf, "Give a positive number"),
        ("frames_per_chunk", frames_per_chunk >= 1, "Give at least 1"),
        ("symmetries", symmetries in get_args(SymmetryChoice), "Give none, auto or texture"),
        ("drop", calc_mask_info_coco or drop == "none", "Dropping needs calc_mask_info_coco=True"),
    ):
        if not is_valid:
            raise InputError(name, "this value cannot be used", remedy)
    labels = LabelOptions(profile=profile, drop=drop, delta_mm=1000 * delta)
    root = Path(output_dir, dataset).absolute()
    if root.exists() and not append_to_existing_output:
        raise FileExistsError(f"{root} exists already. Choose another folder, or append to it.")

    targets, frames = read_script_scene(target_objects, lambda obj: _is_default_target(obj, dataset))
    wanted = f"has the bop_dataset_name {dataset!r}" if dataset else "is a mesh with a category_id"
    require_targets(
        targets, target_objects, f"no rendered object {wanted}", not subfolders(root / "train_pbr")
    )
    colors_by_frame = [color_for(colors, frame) for frame in frames]
    depths_m = [depth_for(depths, frame) for frame in frames]

    # BlenderProc takes 0 for no workers. One is the fewest here, as nothing is rasterized inside Blender.
    workers = None if num_worker is None else max(num_worker, 1)
    with tempfile.TemporaryDirectory() as scratch, rasterizing_pool(workers, len(frames)) as pool:
        meshes = MeshCache(Path(scratch))
        verifier = Verifier(targets, frames, meshes, pool)
        frames = verifier.against_depth(depths_m, delta)
        selection = _LabelledTargets(targets, ignore_dist_thres)
        selection.require_poses(frames, labels)
        warn_if_nothing_is_seen(frames)

        with edit_in_place(root, "write_bop", {}, undoable=False, wait=True) as editor:
            _require_same_unit(root, annotation_unit)
            with editor.change("models") as change:
                shapes = [shape for frame in frames for shape in selection.shapes(frame)]
                ids = store_models(root, shapes, annotation_unit, symmetries, change)
            images = []
            for frame, color in zip(frames, colors_by_frame, strict=True):
                image = replace(selection.image(frame, meshes, ids, depth_scale), unsaved_rgb=color)
                if not save_world2cam:
                    image = replace(image, camera_from_world=None)
                if profile != "exact":  # these reproduce programs that decide visibility by the stored depth
                    image = replace(image, masks=None)
                images.append(image)
            settings = AppendSettings(
                frames_per_chunk,
                jpg_quality if file_format == "JPEG" else None,
                replace(labels, delta_mm=selection.effective_delta_mm(frames, labels, depth_scale)),
                annotation_unit,
                sorted({target.category for target in targets if target.category is not None} | ids.in_use()),
            )
            if not calc_mask_info_coco:
                settings = replace(settings, labels=None)
            with editor.change("frames") as change:
                append_frames(root, images, settings, change, pool)
                stored = read_json(root / "camera.json") if (root / "camera.json").exists() else {}
                camera = root_camera(frames[0].camera, depth_scale)
                change.write(root / "camera.json", json_bytes(stored | camera))


def _is_default_target(obj: Any, dataset: str) -> bool:
    is_in_dataset = not dataset or obj.get("bop_dataset_name") == dataset
    return is_in_dataset and (obj.type == "MESH" or "category_id" in obj)


def _require_same_unit(root: Path, unit: Unit) -> None:
    for folder in subfolders(root / "train_pbr")[-1:]:
        for run in read_runs(Stream(root, folder))[-1:]:
            if run.get("pose_unit", unit) != unit:
                raise InputError(
                    root, f"its poses are in {run['pose_unit']}, not {unit}", "Keep annotation_unit the same"
                )


@dataclass(frozen=True)
class _LabelledTargets:
    """Those of a call's targets that are near enough to a frame's camera to get a label."""

    targets: Sequence[Target]
    farthest_m: float

    def indices(self, frame: CapturedFrame) -> list[int]:
        places_m = [
            target.world_from_model[:3, 3] - frame.world_from_camera[:3, 3] for target in frame.targets
        ]
        return [index for index, place_m in enumerate(places_m) if np.linalg.norm(place_m) <= self.farthest_m]

    def too_far(self, frame: CapturedFrame) -> list[str]:
        near = set(self.indices(frame))
        return [target.name for index, target in enumerate(self.targets) if index not in near]

    def shapes(self, frame: CapturedFrame) -> list[tuple[Target, Mesh]]:
        return [(self.targets[k], frame.targets[k].require_mesh_m()) for k in self.indices(frame)]

    def reach_m(self, frame: CapturedFrame) -> float:
        """The greatest depth at which a labelled target can show."""
        depths_m = [
            transform(posed.camera_from_model, posed.mesh_m.corners)[:, 2].max()
            for posed in map(frame.posed_mesh, self.indices(frame))
            if touches(posed.mesh_m, posed.camera_from_model, frame.camera, frame.camera.image)
        ]
        farthest_m = frame.depth_m.max(initial=0, where=np.isfinite(frame.depth_m))
        return float(min(max(depths_m, default=0), farthest_m))

    def image(self, frame: CapturedFrame, meshes: MeshCache, ids: ModelIds, depth_scale: float) -> Image:
        """The frame as `append_frames` takes it, but for its colours."""
        scale = fitting_depth_scale(self.reach_m(frame), depth_scale)
        if scale != depth_scale:
            warn(
                f"depth_scale {depth_scale:g} reaches {65.535 * depth_scale:g} m and some objects lie beyond,"
                f" so their images get depth_scale {scale:g} in scene_camera.json."
            )
        image = frame.image(meshes)
        instances = []
        masks = {}
        for place, index in enumerate(self.indices(frame)):
            target = self.targets[index]
            obj_id = ids.resolve(target, frame.targets[index].require_mesh_m())
            instances.append(
                replace(image.instances[index], index=place, obj_id=obj_id, class_id=target.category)
            )
            masks[place] = frame.masks[index]
        depth_m = np.where(np.isfinite(frame.depth_m), frame.depth_m, np.float32(0))  # BOP's sky is 0
        return replace(
            image,
            instances=tuple(instances),
            depth=UnsavedDepth(depth_m, scale),
            masks=RenderedMasks(masks),
            provenance={"too_far": self.too_far(frame)},
        )

    def require_poses(self, frames: Sequence[CapturedFrame], options: LabelOptions) -> None:
        """Refuses a call whose targets would all be left out in every frame, and warns of far ones."""
        if not self.targets:
            return
        too_far = ", ".join(sorted({name for frame in frames for name in self.too_far(frame)}))
        beyond = f"beyond ignore_dist_thres ({self.farthest_m:g} m): {too_far}"
        poses = [(frame, index) for frame in frames for index in self.indices(frame)]
        if not poses:
            raise InputError("target_objects", f"no pose would be labelled, as all are {beyond}", _FAR_REMEDY)
        if all(options.drop_reason(frame.posed_mesh(k), frame.masks[k], frame.camera) for frame, k in poses):
            raise InputError(
                "target_objects",
                f"no pose would be labelled, as all are {options.drop} in every frame,"
                f" and drop={options.drop!r}",
                "Aim the camera at the targets, or keep such poses with drop='none'",
            )
        if too_far:
            warn(f"Left unlabelled for being {beyond}. {_FAR_REMEDY}.")

    def effective_delta_mm(
        self, frames: Sequence[CapturedFrame], options: LabelOptions, depth_scale: float
    ) -> float:
        """The tolerance with which BOP's depth test finds these frames' masks again, for the log."""
        if options.profile != "exact" or not all(frame.is_depth_exact for frame in frames):
            return options.delta_mm
        reach_m = max(map(self.reach_m, frames))
        needed_mm = fitting_depth_scale(reach_m, depth_scale) + 1000 * _SLOPE_MARGIN * reach_m
        return min(options.delta_mm, round(needed_mm, 3))


def store_models(
    root: Path, shapes: Sequence[tuple[Target, Mesh]], unit: Unit, symmetries: SymmetryChoice, change: Change
) -> ModelIds:
    """Stages each labelled shape that the dataset lacks, and returns the ids of all."""
    models = Models(root / "models")
    ids = ModelIds()
    for obj_id, path in models.files.items():
        category = models.info.get(obj_id, {}).get("category_id", obj_id)
        ids.know(obj_id, category, MeshFile(path, METRES_PER[unit]).load_m)
    for target, mesh_m in shapes:
        ids.resolve(target, mesh_m)

    info_file = models.folder / INFO_NAME
    stored_info = read_json(info_file) if info_file.exists() else {}
    info = dict(stored_info)
    added: dict[int, Mesh] = {}
    for obj_id, (category, mesh_m) in ids.added.items():
        mesh = added[obj_id] = mesh_m.scaled(1 / METRES_PER[unit])
        path = models.folder / f"obj_{obj_id:06d}.ply"
        write_ply(change.stage(path), mesh, as_text=True)
        if mesh.texture is not None:
            change.stage(path.with_suffix(".png"))
        info[str(obj_id)] = info.get(str(obj_id), {}) | info_entry(mesh) | {"category_id": category}
    for obj_id in sorted(ids.in_use()):
        entry = info.get(str(obj_id), {})
        if _needs_search(entry, symmetries):
            mesh = added.get(obj_id) or read_mesh(models.file(obj_id))
            found = find_symmetries(mesh, texture=symmetries == "texture").to_bop()
            kept = {key: value for key, value in entry.items() if key not in _SYMMETRY_KEYS}
            info[str(obj_id)] = kept | found | {_SEARCH_KEY: symmetries}
    if info != stored_info:
        change.write(info_file, json_bytes(info))
    return ids


def _needs_search(entry: dict[str, Any], symmetries: SymmetryChoice) -> bool:
    if symmetries == "none":
        return False
    if _SEARCH_KEY in entry:
        return entry[_SEARCH_KEY] != symmetries
    return not any(key in entry for key in _SYMMETRY_KEYS)  # those that someone declared stay
