"""`write_bop`: takes the place of `bproc.writer.write_bop` in people's own scripts."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.frustum import touches
from ...core.mesh import Mesh
from ...core.poses import METRES_PER, Floats, Unit, transform
from ...datasets.bop.append import AppendSettings, NewFrame, append_frames
from ...datasets.bop.image_files import fitting_depth_scale
from ...datasets.bop.layout import Stream, subfolders
from ...datasets.bop.models import INFO_NAME, MeshFile, Models, info_entry
from ...datasets.bop.scene import camera_entry, gt_row, root_camera
from ...datasets.bop.scene_log import read_runs
from ...datasets.image import Image, Instance
from ...io.files import json_bytes, read_json
from ...io.mesh.model_files import read_mesh, write_ply
from ...jobs.journal import Change, edit_in_place
from ...labelling.options import Drop, LabelOptions, ProfileName
from ...labelling.rasterizer import PosedMesh
from ...models.symmetry_search import find_symmetries
from ...synth.capture.depsgraph.frames import EvaluatedFrame
from ...synth.capture.targets import ModelIds, Target, warn
from ...synth.capture.verify import VerifiedFrame, Verifier, warn_if_nothing_is_seen
from ...verification.mesh_cache import MeshCache
from .script_scene import color_for, depth_for, read_script_scene, require_targets
from .worker_pool import drawing_pool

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
        num_worker: The processes that draw. By default one for each 24 frames, up to one a core.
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

    targets, readings = read_script_scene(target_objects, lambda obj: _is_default_target(obj, dataset))
    wanted = f"has the bop_dataset_name {dataset!r}" if dataset else "is a mesh with a category_id"
    require_targets(
        targets, target_objects, f"no rendered object {wanted}", not subfolders(root / "train_pbr")
    )
    colors_by_frame = [color_for(colors, reading) for reading in readings]
    depths_m = [depth_for(depths, reading) for reading in readings]

    # BlenderProc takes 0 for no workers. One is the fewest here, as nothing is drawn inside Blender.
    workers = None if num_worker is None else max(num_worker, 1)
    with tempfile.TemporaryDirectory() as scratch, drawing_pool(workers, len(readings)) as pool:
        shipper = MeshCache(Path(scratch))
        verifier = Verifier(targets, readings, shipper, pool, needs_opengl=calc_mask_info_coco)
        verified = verifier.against_depth(depths_m, delta)
        frames = [
            ScriptFrame(targets, *parts, ignore_dist_thres)
            for parts in zip(readings, verified, colors_by_frame, strict=True)
        ]
        require_poses(frames, labels)
        warn_of_far_targets(frames)
        warn_if_nothing_is_seen(verified)

        with edit_in_place(root, "write_bop", {}, undoable=False, wait=True) as editor:
            _require_same_unit(root, annotation_unit)
            with editor.change("models") as change:
                ids = store_models(root, frames, annotation_unit, symmetries, change)
            new_frames = [
                frame.to_bop(ids, annotation_unit, depth_scale, save_world2cam, profile) for frame in frames
            ]
            settings = AppendSettings(
                frames_per_chunk,
                jpg_quality if file_format == "JPEG" else None,
                replace(labels, delta_mm=effective_delta_mm(frames, labels, depth_scale)),
                annotation_unit,
                sorted({target.category for target in targets if target.category is not None} | ids.in_use()),
            )
            if not calc_mask_info_coco:
                settings = replace(settings, labels=None)
            with editor.change("frames") as change:
                append_frames(root, new_frames, settings, change, pool)
                stored = read_json(root / "camera.json") if (root / "camera.json").exists() else {}
                camera = root_camera(readings[0].camera, depth_scale)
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
class ScriptFrame:
    """One frame of a `write_bop` call."""

    targets: Sequence[Target]
    reading: EvaluatedFrame
    verified: VerifiedFrame
    color: NDArray[np.uint8]
    farthest_m: float

    @cached_property
    def labelled(self) -> dict[int, PosedMesh]:
        """The targets that are near enough to get a label, by index."""
        poses = self.verified.drawing.camera_from_model
        return {
            index: PosedMesh(posed.require_mesh_m(), poses[index])
            for index, posed in enumerate(self.reading.targets)
            if np.linalg.norm(poses[index][:3, 3]) <= self.farthest_m
        }

    @property
    def too_far(self) -> list[str]:
        return [target.name for index, target in enumerate(self.targets) if index not in self.labelled]

    @cached_property
    def stored_depth_m(self) -> Floats:
        """With 0 for the sky, as BOP has it."""
        return np.where(np.isfinite(self.verified.depth_m), self.verified.depth_m, np.float32(0))

    @cached_property
    def reach_m(self) -> float:
        """The greatest depth at which a labelled target can show."""
        camera = self.reading.camera
        depths_m = [
            transform(posed.camera_from_model, posed.mesh_m.corners)[:, 2].max()
            for posed in self.labelled.values()
            if touches(posed.mesh_m, posed.camera_from_model, camera, camera.image)
        ]
        return float(min(max(depths_m, default=0), self.stored_depth_m.max()))

    def obj_ids(self, ids: ModelIds) -> list[int]:
        return [ids.resolve(self.targets[index], posed.mesh_m) for index, posed in self.labelled.items()]

    def to_bop(
        self, ids: ModelIds, unit: Unit, depth_scale: float, save_world2cam: bool, profile: ProfileName
    ) -> NewFrame:
        scale = fitting_depth_scale(self.reach_m, depth_scale)
        if scale != depth_scale:
            warn(
                f"depth_scale {depth_scale:g} reaches {65.535 * depth_scale:g} m and some objects lie beyond,"
                f" so their images get depth_scale {scale:g} in scene_camera.json."
            )
        camera = self.reading.camera
        drawing = self.verified.drawing
        per_m = 1 / METRES_PER[unit]
        obj_ids = self.obj_ids(ids)
        instances = tuple(
            Instance(
                index=place,
                obj_id=obj_ids[place],
                class_id=self.targets[index].category,
                camera_from_model=drawing.camera_from_model[index],
                is_rendered=index not in drawing.unrendered,
                camera=camera,
                model=drawing.meshes[index],
            )
            for place, index in enumerate(self.labelled)
        )
        camera_from_world = np.linalg.inv(self.reading.world_from_camera) if save_world2cam else None
        # The other profiles reproduce other programs, which decide visibility by the stored depth.
        masks = [self.verified.masks[index] for index in self.labelled] if profile == "exact" else None
        return NewFrame(
            Image(camera=camera, instances=instances),
            self.color,
            self.stored_depth_m,
            camera_entry(camera, scale, camera_from_world, per_m),
            [gt_row(obj_ids[one.index], one.camera_from_model, per_m) for one in instances],
            self.too_far,
            masks,
        )


def require_poses(frames: Sequence[ScriptFrame], options: LabelOptions) -> None:
    """Refuses a call whose targets would all be left out, in every frame."""
    if not frames[0].targets:
        return
    if not any(frame.labelled for frame in frames):
        cause = (
            f"no pose would be labelled, as all are beyond ignore_dist_thres ({frames[0].farthest_m:g} m):"
            f" {', '.join(frames[0].too_far)}"
        )
        raise InputError("target_objects", cause, _FAR_REMEDY)
    for frame in frames:
        for index, posed in frame.labelled.items():
            if options.drop_reason(posed, frame.verified.masks[index], frame.reading.camera) is None:
                return
    raise InputError(
        "target_objects",
        f"no pose would be labelled, as all are {options.drop} in every frame, and drop={options.drop!r}",
        "Aim the camera at the targets, or keep such poses with drop='none'",
    )


def warn_of_far_targets(frames: Sequence[ScriptFrame]) -> None:
    if names := sorted({name for frame in frames for name in frame.too_far}):
        warn(
            f"Left unlabelled for being beyond ignore_dist_thres ({frames[0].farthest_m:g} m):"
            f" {', '.join(names)}. {_FAR_REMEDY}."
        )


def effective_delta_mm(frames: Sequence[ScriptFrame], options: LabelOptions, depth_scale: float) -> float:
    """The tolerance with which BOP's depth test finds these frames' masks again, for the log."""
    if options.profile != "exact" or not all(frame.verified.is_depth_exact for frame in frames):
        return options.delta_mm
    reach_m = max(frame.reach_m for frame in frames)
    needed_mm = fitting_depth_scale(reach_m, depth_scale) + 1000 * _SLOPE_MARGIN * reach_m
    return min(options.delta_mm, round(needed_mm, 3))


def store_models(
    root: Path, frames: Sequence[ScriptFrame], unit: Unit, symmetries: SymmetryChoice, change: Change
) -> ModelIds:
    """Stages each labelled shape that the dataset lacks, and returns the ids of all."""
    models = Models(root / "models")
    ids = ModelIds()
    for obj_id, path in models.files.items():
        category = models.info.get(obj_id, {}).get("category_id", obj_id)
        ids.know(obj_id, category, MeshFile(path, METRES_PER[unit]).load_m)
    for frame in frames:
        frame.obj_ids(ids)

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
