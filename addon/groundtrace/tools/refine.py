"""`refine`: fits a BOP dataset's poses to its depth images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ..core.errors import InputError
from ..core.messages import count, flag
from ..core.poses import Floats, angle_between_deg, transform
from ..datasets.bop.dataset import BopSequence, Source
from ..datasets.dataset import spread
from ..jobs.pool import Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from ..verification.pose_refinement import (
    REACH_M,
    DepthView,
    PoseInView,
    Refinement,
    refine_pose,
)
from .edit_dataset import editable_streams, open_editor, open_for_editing
from .edit_poses import EditedScene, PoseEntry, open_scene
from .options import PoseOptions

_MOST_VIEWS = 12  # that one object is fitted in
_MOST_SEARCHES = 3  # views in which an object is looked for, before it is given up
_SAME_OBJECT_DEG = 30
_MOVING_SHARE = 0.25  # of an object's views show it elsewhere, if it did not lie still
_BETTER_BY_SHARE = 0.2  # of its pixels, by which a view's own pose beats that of an object which has moved
# Smaller corrections are within the fit's own scatter, and leave a pose as it is stored.
_NEGLIGIBLE_M = 0.0002
_NEGLIGIBLE_DEG = 0.2
_IMAGES_LIKE_ONE_POSE = 4  # a fit takes as long as labelling this many, by which a pool's size is chosen


class RefinedPose(Struct):
    scene: str
    image: int
    index: int
    obj_id: int
    moved_mm: float
    turned_deg: float
    reason: str
    """Why it was left alone. Empty for one that was fitted."""


@dataclass
class RefineResult:
    dataset: Path
    refined: list[RefinedPose] = field(default_factory=list)
    left_alone: list[RefinedPose] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, pose: RefinedPose) -> None:
        (self.left_alone if pose.reason else self.refined).append(pose)

    @property
    def summary(self) -> str:
        text = f"Refined {count(len(self.refined), 'pose')}"
        if self.refined:
            most_mm = max(pose.moved_mm for pose in self.refined)
            text += f" by up to {most_mm:.1f} mm and {max(pose.turned_deg for pose in self.refined):.1f}°"
        return text + (f", and left {len(self.left_alone):,} alone." if self.left_alone else ".")


class Fit(NamedTuple):
    image_id: int
    place: int
    camera_from_model: Floats
    failure: str


def refine(
    dataset: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    in_place: bool = False,
    options: PoseOptions = PoseOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> RefineResult:
    """Fits each pose to the depth by ICP, and labels the changed images again.

    A pose should start within about 30 mm and 20 degrees. Where camera poses are known, an object is fitted
    in all views at once. One that is too hidden or too flat for the depth to determine it is left alone.

    Args:
        dataset: A BOP dataset's root, a split or one scene.
        out: A new folder for the refined copy.
        in_place: Change the dataset itself. `undo` takes that back.
        options: Which scenes to refine, and how to read them.
        workers: The number of processes. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `refined` and `left_alone` list poses by `scene`, `image`, `index` and `obj_id`, with `moved_mm` and
        `turned_deg`, or the `reason`. `dataset` is the root that holds them. `notes` says what else to know.

    Raises:
        InputError: There is no pose with a depth image, the units are wrong, or `out` exists.

    Example:
        >>> groundtrace.refine("real", in_place=True).left_alone
    """
    found = open_for_editing(dataset, out, in_place)
    result = RefineResult(Path(out).absolute() if out else found.root)
    streams, result.notes = editable_streams(found, options.selection, options.include_test)
    if not streams:
        remedy = "Give " + flag("include-test") + " to change it"
        raise InputError(found.scope, "only a test split has poses, so none was refined", remedy)
    source = Source.of(options, found.root)
    counts = {}
    for stream in streams:
        scene = BopSequence(source, stream).reader().scene
        counts[stream] = sum(len(scene.gt.rows(image_id)) for image_id in scene.gt) if scene.depths else 0
        if not scene.depths:
            result.notes.append(f"{stream.label} has no depth images, and was left alone")
    total = sum(counts.values())
    if not total:
        remedy = "Import the captures with their depth, and place objects roughly first"
        raise InputError(found.scope, "no image here has both a pose and depth", remedy)

    job = {"streams": [stream.label for stream in streams], "models": str(source.models.folder)}
    counter = ProgressCounter(progress, "Refining", total)
    with (
        open_editor(found, out, "refine", job, progress) as editor,
        open_pool(workers, total * _IMAGES_LIKE_ONE_POSE) as pool,
    ):
        for stream in filter(counts.get, streams):
            if editor.has_done(stream.label):
                result.notes.append(f"{stream.label} was done by an interrupted run, and is kept")
                counter.step(counts[stream])
                continue
            edited = open_scene(stream, options)
            tasks = [(BopSequence(source, stream), image_ids) for image_ids in _independent_groups(edited)]
            for fits in pool.map(_fit_group, tasks):
                for fit in fits:
                    result.add(apply_fit(edited, fit))
                counter.step(len(fits))
            if edited.changed_images:
                with editor.change(stream.label, [stream.gt_file, stream.camera_file]) as change:
                    edited.stage(change, "refine", options, pool)
    return result


def apply_fit(scene: EditedScene, fit: Fit) -> RefinedPose:
    entry = scene.entries(fit.image_id)[fit.place]
    centre = scene.mesh_m(entry.obj_id).centre
    before = entry.camera_from_model
    shift_m = float(np.linalg.norm(transform(fit.camera_from_model, centre) - transform(before, centre)))
    turn_deg = angle_between_deg(before, fit.camera_from_model)
    if not fit.failure and (shift_m > _NEGLIGIBLE_M or turn_deg > _NEGLIGIBLE_DEG):
        entry.move(fit.camera_from_model, "refined")
    else:
        shift_m = turn_deg = 0.0
    place = scene.stream.label, fit.image_id, fit.place
    return RefinedPose(*place, entry.obj_id, round(1000 * shift_m, 2), round(turn_deg, 2), fit.failure)


def _independent_groups(scene: EditedScene) -> list[list[int]]:
    """The images whose camera poses are known, together, and each other image alone."""
    posed = [image_id for image_id in scene.image_ids if scene.camera_from_world(image_id) is not None]
    others = sorted(set(scene.image_ids) - set(posed))
    return [posed, *([image_id] for image_id in others if scene.entries(image_id))]


def _fit_group(task: tuple[BopSequence, list[int]]) -> list[Fit]:
    sequence, image_ids = task
    scene = EditedScene(sequence.reader())
    fitter = _Fitter(scene, image_ids)
    fits = []
    for entries in sorted(fitter.objects(), key=fitter.hidden_share):
        for fit in fitter.fit(entries):
            fits.append(fit)
            # The objects that follow must not slide onto this one.
            scene.entries(fit.image_id)[fit.place].camera_from_model = fit.camera_from_model
    return sorted(fits, key=lambda fit: fit[:2])


def fit_entry(scene: EditedScene, entry: PoseEntry) -> Fit:
    """Fits one image's pose, with the help of the other views where their camera poses are known."""
    groups = (group for group in _independent_groups(scene) if entry.image_id in group)
    fitter = _Fitter(scene, next(groups))
    same = next(entries for entries in fitter.objects() if entry in entries)
    return fitter.as_fit(entry, fitter.fit_object(same, [entry]))


class _Fitter:
    """Fits the objects of images that share one world, or of a single image."""

    def __init__(self, scene: EditedScene, image_ids: Sequence[int]) -> None:
        self._scene = scene
        poses = {image_id: scene.camera_from_world(image_id) for image_id in image_ids}
        self._camera_from_world = {i: np.eye(4) if known is None else known for i, known in poses.items()}

    def _world_from_model(self, entry: PoseEntry) -> Floats:
        return np.linalg.solve(self._camera_from_world[entry.image_id], entry.camera_from_model)

    def _centre_m(self, entry: PoseEntry) -> Floats:
        return transform(self._world_from_model(entry), self._scene.mesh_m(entry.obj_id).centre)

    def objects(self) -> list[list[PoseEntry]]:
        """Groups the entries that stand for one object in several views."""
        groups: dict[int, list[list[PoseEntry]]] = {}
        centres_m: dict[int, list[Floats]] = {}
        for image_id in self._camera_from_world:
            for entry in self._scene.entries(image_id):
                known = groups.setdefault(entry.obj_id, [])
                centres = centres_m.setdefault(entry.obj_id, [])
                distances_m = np.linalg.norm(np.reshape(centres, (-1, 3)) - self._centre_m(entry), axis=1)
                reach_m = min(REACH_M, self._scene.mesh_m(entry.obj_id).diagonal)
                near = (known[k] for k in np.argsort(distances_m) if distances_m[k] < reach_m)
                free = (group for group in near if group[-1].image_id != image_id)
                if group := next((group for group in free if self._is_turned_alike(group[0], entry)), None):
                    group.append(entry)
                else:
                    known.append([entry])
                    centres.append(self._centre_m(entry))
        return [group for known in groups.values() for group in known]

    def _is_turned_alike(self, first: PoseEntry, second: PoseEntry) -> bool:
        target = self._world_from_model(second)
        equivalents = self._world_from_model(first) @ self._scene.symmetry_transforms(first.obj_id)
        return any(angle_between_deg(equivalent, target) < _SAME_OBJECT_DEG for equivalent in equivalents)

    def _view(self, image_id: int, same: Sequence[PoseEntry] | None = None) -> DepthView:
        """With `same`, the pixels of all other entries are taken."""
        others = [] if same is None else [one for one in self._scene.entries(image_id) if one not in same]
        view = self._scene.depth_view(image_id, self._camera_from_world[image_id], others)
        if view is None:
            cause = f"image {image_id} has no depth image"
            raise InputError(self._scene.stream.depth_folder, cause, "Restore it, or import the scene again")
        return view

    def _rendered(self, entry: PoseEntry, world_from_model: Floats | None = None) -> PoseInView:
        pose = self._world_from_model(entry) if world_from_model is None else world_from_model
        return PoseInView.render(self._scene.mesh_m(entry.obj_id), pose, self._view(entry.image_id))

    def hidden_share(self, entries: Sequence[PoseEntry]) -> float:
        return self._rendered(entries[0]).hidden_share

    def fit(self, entries: Sequence[PoseEntry]) -> Iterator[Fit]:
        """Fits one object. Each view in which it turns out to lie elsewhere gets a pose of its own."""
        searched = sorted(spread(entries, _MOST_VIEWS), key=lambda entry: self._rendered(entry).hidden_share)
        joint = self.fit_object(entries, searched[:_MOST_SEARCHES])
        elsewhere = []
        if len(entries) > 1:
            elsewhere = [entry for entry in entries if self._lies_elsewhere(entry, joint)]
        if len(elsewhere) > _MOVING_SHARE * len(entries):
            elsewhere = list(entries)
        for entry in entries:
            yield self.as_fit(entry, self._refine(entry, [entry], []) if entry in elsewhere else joint)

    def _lies_elsewhere(self, entry: PoseEntry, joint: Refinement) -> bool:
        if joint.failure:
            return False
        seen = self._rendered(entry, joint.world_from_model)
        own = self._rendered(entry)
        if seen.is_contradicted or own.visible_share > seen.visible_share + _BETTER_BY_SHARE:
            return True
        if seen.explains(own):
            return False
        alone = self._refine(entry, [entry], [])  # it may be another instance, right beside this one
        if alone.failure:
            return own.is_confirmed
        return not seen.explains(self._rendered(entry, alone.world_from_model))

    def fit_object(self, entries: Sequence[PoseEntry], searched: Sequence[PoseEntry]) -> Refinement:
        """Looks for the object from each of `searched` in turn, until it is found."""
        labelled = [entry.image_id for entry in entries]
        helping = spread(labelled, _MOST_VIEWS)
        unlabelled = sorted(self._camera_from_world.keys() - set(labelled))
        helping += spread(unlabelled, _MOST_VIEWS - len(helping))
        for entry in searched:
            refinement = self._refine(entry, entries, [i for i in helping if i != entry.image_id])
            if not refinement.failure:
                break
        return refinement

    def _refine(self, entry: PoseEntry, same: Sequence[PoseEntry], helping: Sequence[int]) -> Refinement:
        views = [self._view(image_id, same) for image_id in (entry.image_id, *helping)]
        others = [one for one in self._scene.entries(entry.image_id) if one is not entry]
        neighbours_m = [self._centre_m(one) for one in others if one.obj_id == entry.obj_id]
        mesh_m = self._scene.mesh_m(entry.obj_id)
        return refine_pose(mesh_m, self._world_from_model(entry), views, neighbours_m)

    def as_fit(self, entry: PoseEntry, refinement: Refinement) -> Fit:
        pose = entry.camera_from_model
        if not refinement.failure:
            pose = self._camera_from_world[entry.image_id] @ refinement.world_from_model
        return Fit(entry.image_id, self._scene.entries(entry.image_id).index(entry), pose, refinement.failure)
