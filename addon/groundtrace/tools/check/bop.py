"""Checks one sensor's files in one BOP scene. It writes nothing, and needs no OpenGL."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.messages import command
from ...datasets.bop.dataset import Source
from ...datasets.bop.layout import Stream
from ...datasets.bop.scene import Scene
from ...datasets.bop.scene_json import KeyedJson
from ...datasets.bop.unit_check import UnitError
from ..diagnose.image_size import may_be_resized
from ..diagnose.label_matching import RENUMBERED, UnsettledError
from ..diagnose.per_image_causes import FlaggedImages
from ..diagnose.scene_causes import Cause, cause_behind_units, find_cause
from ..diagnose.scene_scan import JsonCheck, SceneScan
from ..findings import CheckResult, Finding, finding

MARGIN_PX = 5
"""A pose is outside when it clears the image by this much, so that no renderer gives it a pixel."""
_ROTATION_TOLERANCE = 0.1  # in R Rᵀ: published rotations are off by some percent, and scaled ones by far more
_SAME_POSE_DECIMALS = 5  # of a metre, and of a rotation's entries
_SYMPTOMS = {
    "box-mismatch",
    "broken-download",
    "index-drift",
    "labelled-empty",
    "mask-mismatch",
    "outside-frustum",
    "pose-against-depth",
    "stale-coco",
    "unexplained-mismatch",
}
_NOT_LISTED = "the image has poses, and no entry here"


def relative(path: Path | str, root: Path) -> str:
    return Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else str(path)


def from_error(error: InputError, root: Path, image: int | None = None) -> Finding:
    """Turns an error into a finding, so that the check can go on."""
    if isinstance(error, UnitError):
        code = "wrong-units"
    else:
        code = "unreadable-file" if Path(error.where).exists() else "missing-file"
    return finding(code, relative(error.where, root), error.cause, image)


def check_stream(dataset: Source, stream: Stream, deep: bool) -> CheckResult:
    if not stream.gt_file.exists():
        labelled = any(map(Path.exists, (stream.info_file, stream.mask_folder, stream.visible_folder)))
        code = "missing-optional" if stream.is_test and not labelled else "missing-file"
        return CheckResult([finding(code, relative(stream.gt_file, stream.root), "the scene has no poses")])
    result = CheckResult()
    try:
        scene = Scene(stream)
        if not stream.camera_file.exists():  # the counts can still be checked
            name = relative(stream.camera_file, stream.root)
            result.findings.append(finding("missing-file", name, "the file is missing"))
            scene.cameras = KeyedJson.read_or_empty(stream.camera_file)
        source = dataset.for_scene(scene)
        _ = scene.gt, scene.info, scene.cameras  # a damaged file ends the check here
        cause = None
        use_models = True
        try:
            cause = cause_behind_units(source)
        except UnitError as error:
            result.findings.append(from_error(error, stream.root))
            use_models = False
        except InputError:
            pass  # it comes up again, with its image
        scan = SceneScan(source, MARGIN_PX, use_models=use_models)
        scene_check = _SceneCheck(scan, deep, result)
        scene_check.run()
        if use_models and scan.can_project and (cause := cause or scene_check.cause()):
            result.findings = with_cause(result.findings, cause, stream.root)
        if not scan.can_project:
            result.cover(unchecked=["the poses of cameras that are missing, or whose lens is not supported"])
    except InputError as error:
        result.findings.append(from_error(error, stream.root))
    return result


def with_cause(findings: list[Finding], cause: Cause, root: Path) -> list[Finding]:
    """One scene's findings, with the cause in place of its symptoms, whose advice would do harm."""
    found = finding(cause.code, relative(cause.path, root), cause.message + ". " + cause.remedy)
    if not cause.is_certain:
        found.severity = "warning"
        return [*findings, found]
    return [found, *(one for one in findings if one.code not in _SYMPTOMS)]


class _SceneCheck:
    """Adds one scene's findings to `result`."""

    def __init__(self, scan: SceneScan, deep: bool, result: CheckResult) -> None:
        self._scan = scan
        self._scene = scan.scene
        self._stream = scan.scene.stream
        self._deep = deep
        self._result = result
        self._gt = self._name(self._stream.gt_file)
        self._info = self._name(self._stream.info_file)
        self._coco = self._name(self._stream.coco_file)
        self._unmatched_images = self._unsettled_images = 0
        self._obj_ids: set[int] = set()
        self._flagged_images: list[int] = []
        self._has_pose_in_view = False

    def _name(self, path: Path) -> str:
        return relative(path, self._stream.root)

    def run(self) -> None:
        findings = self._result.findings
        findings += self._scene_files()
        reported = set()
        for image_id in self._scene.gt:
            self._result.images += 1
            findings += self._image_files(image_id)
            try:
                findings += self._labels(self._scan.json_check(image_id))
            except InputError as error:
                if str(error) not in reported:
                    findings.append(from_error(error, self._stream.root, image_id))
                reported.add(str(error))
        models = self._scan.source.models
        if models.files:
            for obj_id in sorted(self._obj_ids - models.files.keys()):
                path = self._name(models.folder / f"obj_{obj_id:06d}.ply")
                findings.append(finding("missing-model", path, f"object {obj_id} has no model"))
        if message := self._scan.broken_download(self._unmatched_images, self._unsettled_images):
            symptoms = ("index-drift", "cut-tail", "stale-coco")
            findings[:] = [found for found in findings if found.code not in symptoms]
            findings.append(finding("broken-download", self._name(self._stream.folder), message))

    def cause(self) -> Cause | None:
        """After `run`: a mistake that runs through the scene. Unless deep, only a doubt opens its depth."""
        source = self._scan.source
        with suppress(InputError):  # `run` has named what is damaged
            if self._deep or self._scene.awaits_labels:
                return find_cause(source, self._flagged_images) or FlaggedImages.of(
                    source
                ).cause_without_labels(source)
            if self._is_doubted() or not source.models.files:  # without meshes, only JSON is read
                return find_cause(source, self._flagged_images)
        return None

    def _is_doubted(self) -> bool:
        nothing_in_view = bool(self._obj_ids) and not self._has_pose_in_view
        return bool(self._flagged_images) or nothing_in_view or may_be_resized(self._scene)

    def _scene_files(self) -> Iterator[Finding]:
        scene = self._scene
        stream = self._stream
        scan = self._scan
        if scan.lens_error:
            yield finding("unsupported-camera", self._name(stream.camera_file), scan.lens_error.cause)
        if len(scene.gt) and not stream.info_file.exists():
            has_masks = scene.full_masks.names or scene.visible_masks.names
            message = "the scene has none" if has_masks else "the scene was never labelled"
            message += "; " + command("annotate") + " makes labels from the poses and the meshes"
            yield finding("missing-file", self._info, message)
        needs_no_masks = not any(scene.gt[image_id] for image_id in scene.gt)  # a scene of negatives
        for code, path, is_there in (
            ("missing-folder", stream.image_folder, scene.images),
            ("missing-folder", stream.mask_folder, scene.full_masks.names or needs_no_masks),
            ("missing-folder", stream.visible_folder, scene.visible_masks.names or needs_no_masks),
            ("missing-optional", stream.depth_folder, scene.depths),
            ("missing-optional", stream.coco_file, scan.coco),
        ):
            if not is_there and len(scene.gt):
                yield finding(code, self._name(path), "the scene has none")
        for image_id in scan.poseless_images:
            message = "the image has labels in other files, and no entry here"
            yield finding("missing-image-entry", self._gt, message, image_id)
        for cache in scan.caches():
            message = f"{cache} is a loader's cache, which may be older than the labels"
            yield finding("stale-cache", self._name(stream.folder), message)
        for folder in (scene.full_masks, scene.visible_masks):
            for name in folder.others:
                if not name.endswith("_all.png"):
                    yield finding("stray-file", self._name(folder.path / name), "it is not a mask")
        if scan.coco:
            real_names = {f"{stream.image_folder.name}/{name}" for name in scene.images.values()}
            names = {image_id: entry.get("file_name") for image_id, entry in scan.coco.images.items()}
            if wrong := [i for i, name in names.items() if i in scene.images and name not in real_names]:
                message = f"{len(wrong)} file names, such as {names[wrong[0]]}, lead to no image"
                yield finding("coco-file-name", self._coco, message, wrong[0])

    def _image_files(self, image_id: int) -> Iterator[Finding]:
        for code, folder, names in self._image_folders:
            if names and image_id not in names:
                stem, _, suffix = next(iter(names.values())).partition(".")  # it is named like the others
                path = folder / f"{image_id:0{len(stem)}d}.{suffix}"
                yield finding(code, self._name(path), "the file is missing", image_id)
        for file in (self._scene.cameras, self._scene.info):
            if image_id not in file and file.path.exists():
                yield finding("missing-image-entry", self._name(file.path), _NOT_LISTED, image_id)
        if self._scan.coco and image_id not in self._scan.coco.images:
            found = finding("missing-image-entry", self._coco, _NOT_LISTED, image_id)
            if self._stream.is_test:  # benchmarks list their targets only
                found.severity = "warning"
            yield found

    @cached_property
    def _image_folders(self) -> list[tuple[str, Path, dict[int, str]]]:
        """For colour and for depth: the code of a missing file, the folder, and the names that it holds."""
        colour = "missing-image", self._stream.image_folder, self._scene.images
        return [colour, ("missing-depth", self._stream.depth_folder, self._scene.depths)]

    def _labels(self, json_check: JsonCheck) -> Iterator[Finding]:
        image_id = json_check.image_id
        self._result.instances += len(json_check.poses)
        self._obj_ids.update(json_check.poses.obj_ids)
        self._has_pose_in_view = self._has_pose_in_view or not json_check.outside.all()
        if json_check.doubtful:
            self._flagged_images.append(image_id)
        yield from self._poses(json_check)
        if not json_check.counts_agree:
            counts = ", ".join(f"{number} {name}" for name, number in json_check.counts.items())
            yield finding("count-mismatch", self._gt, counts, image_id)
        if self._deep or json_check.doubtful or not json_check.counts_agree:
            yield from self._diagnosis(json_check)
        for index in np.flatnonzero(json_check.outside).tolist():
            yield finding("outside-frustum", self._gt, "the pose lies outside the image", image_id, index)
        if len(json_check.rows) == len(json_check.poses):
            for index in np.flatnonzero(json_check.rows.empty & ~json_check.outside).tolist():
                yield finding("empty-box", self._info, "the instance has no visible pixel", image_id, index)

    def _poses(self, json_check: JsonCheck) -> Iterator[Finding]:
        rotations = json_check.poses_m[:, :3, :3]
        errors = np.abs(rotations @ rotations.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2), initial=0)
        for index in np.flatnonzero((errors > _ROTATION_TOLERANCE) | (np.linalg.det(rotations) < 0)).tolist():
            yield finding("bad-rotation", self._gt, "cam_R_m2c is not a rotation", json_check.image_id, index)
        rounded = json_check.poses_m.round(_SAME_POSE_DECIMALS) + 0.0  # adding 0 turns -0 into 0
        first_with: dict[tuple[int, bytes], int] = {}
        for index, obj_id in enumerate(json_check.poses.obj_ids):
            first = first_with.setdefault((obj_id, rounded[index].tobytes()), index)
            if first != index:
                yield finding(
                    "duplicate-pose", self._gt, f"it repeats entry {first}", json_check.image_id, index
                )

    def _diagnosis(self, json_check: JsonCheck) -> Iterator[Finding]:
        """Reads an image's masks to say why its labels disagree."""
        image_id = json_check.image_id
        try:
            match = self._scan.read(json_check)
        except UnsettledError as unsettled:
            self._unsettled_images += 1
            yield from self._mask_files(json_check, set())
            yield from self._boxes(json_check)
            yield finding("unexplained-mismatch", self._gt, str(unsettled), image_id)
            return
        self._unmatched_images += match.mostly_unmatched
        explained: set[int] = set()  # the poses whose masks are absent for the cause that is reported
        if image_id in self._scene.info and (cause := match.cause()):
            code, message = cause
            explained.update(filter(match.is_off_image, set(match.poses) - match.row.keys()))
            yield from self._boxes(json_check)
            yield finding(code, self._info, message, image_id)
        elif match.masks_are_renumbered:
            yield from self._boxes(json_check)
            yield finding("index-drift", self._gt, RENUMBERED, image_id)
        if not match.masks_are_renumbered:
            yield from self._mask_files(json_check, explained)
        if self._scan.coco and image_id in self._scan.coco.images and not match.coco_is_right:
            seen = sum(bool(match.is_seen(pose)) for pose in match.poses)
            message = f"{json_check.counts['COCO annotations']} annotations for {seen} visible instances"
            message += f", of which {len(match.annotation)} match"
            yield finding("stale-coco", self._coco, message, image_id)

    def _boxes(self, json_check: JsonCheck) -> Iterator[Finding]:
        if len(json_check.rows) != len(json_check.poses):
            return
        projections = self._scan.projections.of(
            json_check.poses.obj_ids, json_check.poses_m, json_check.camera
        )
        for index, box in enumerate(json_check.rows.whole):
            if not np.isnan(box).any() and np.isinf(projections[index].row_misfit(box)):
                message = "bbox_obj is not where the pose puts the model"
                yield finding("box-mismatch", self._info, message, json_check.image_id, index)

    def _mask_files(self, json_check: JsonCheck, explained: set[int]) -> Iterator[Finding]:
        image_id = json_check.image_id
        poses = set(range(len(json_check.poses)))
        for folder in (self._scene.full_masks, self._scene.visible_masks):
            if not folder.names:
                continue
            names = folder.names.get(image_id, {})
            for index in sorted(poses - names.keys() - explained):
                path = self._name(folder.path / self._scene.mask_names.of(image_id, index))
                yield finding("missing-mask", path, "the file is missing", image_id, index)
            for index in sorted(names.keys() - poses):
                path = self._name(folder.path / names[index])
                yield finding("stray-mask", path, "no pose has this index", image_id, index)
