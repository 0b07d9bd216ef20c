"""`propagate`: carries the objects of one view to the other views of a still scene."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.frustum import touches
from ..core.mesh import Mesh
from ..core.messages import command, count, flag
from ..core.poses import Floats, transform
from ..datasets.bop.dataset import BopDataset, Source
from ..datasets.bop.layout import BopLayout, Stream
from ..jobs.pool import Workers, open_pool
from ..jobs.progress import Progress, ProgressCounter, silent
from ..verification.pose_refinement import (
    COARSE_SCALES,
    FINE_SCALES,
    DepthView,
    PoseInView,
    polish,
    refine_pose,
)
from .edit_dataset import open_editor, open_for_editing
from .edit_poses import EditedScene, PoseEntry, open_scene, require_editable
from .options import PoseOptions

_SAME_PLACE_SHARE = 0.5  # of a model's diagonal: an entry this near to a carried pose is the same object
_CANDIDATES_POLISHED = 8
# An error of a few degrees in the one placed object puts the others centimetres off.
_LINK_SCALES = ((12, 8, 6, 6), (6, 6, 4, 4), *COARSE_SCALES, *FINE_SCALES)
_AS_GOOD_SHARE = 0.9  # of the best camera pose's score, from which another leaves the choice open
_IDS_NAMED = 8

_NO_LINK = "the camera pose of one of the two images is unknown, and no object is placed in both views"
_ELSEWHERE = "the depth shows {} elsewhere: moved, or the camera pose is wrong"
_AMBIGUOUS = "a camera pose is unknown, and the objects placed in both views are symmetric or alike"


@dataclass
class PropagateResult:
    dataset: Path
    images: int = 0
    """How many views got poses."""
    poses: int = 0
    skipped: dict[int, str] = field(default_factory=dict)
    """By image id, why a view got none of the poses, or not all."""

    @property
    def summary(self) -> str:
        return f"Carried {count(self.poses, 'pose')} to {count(self.images, 'image')}."

    @property
    def notes(self) -> list[str]:
        by_reason = defaultdict(list)
        for image_id, reason in self.skipped.items():
            by_reason[reason].append(str(image_id))
        notes = []
        for reason, ids in by_reason.items():
            more = f" and {len(ids) - _IDS_NAMED} more" if len(ids) > _IDS_NAMED else ""
            notes.append(f"Image {', '.join(ids[:_IDS_NAMED])}{more}: {reason}")
        return notes


def propagate(
    dataset: str | PathLike[str],
    source: str,
    out: str | PathLike[str] | None = None,
    *,
    in_place: bool = False,
    options: PoseOptions = PoseOptions(),
    workers: Workers = None,
    progress: Progress = silent,
) -> PropagateResult:
    """Carries one image's objects to the other images of its scene, and labels those.

    Where a camera pose is unknown, the objects that are placed in both images give it. A carried pose
    replaces the one that an image has for the same object. It is left out where the depth contradicts it.

    Args:
        dataset: A BOP dataset's root, a split or one scene.
        source: The image to carry from, as `SCENE/IMAGE`: `0/3` or `test/000000/3`.
        out: A new folder for the labelled copy.
        in_place: Change the dataset itself. `undo` takes that back.
        options: How to read the dataset.
        workers: The number of processes that label. By default, one for each core.
        progress: Called with a stage's name, the steps done and the steps in all.

    Returns:
        `images` and `poses` count what was written into `dataset`. `skipped` says by image id why a view got
        none of the poses or not all, and `notes` sums that up.

    Raises:
        InputError: The image has no poses, none could be carried, or `out` exists. Nothing is changed.

    Example:
        >>> groundtrace.propagate("real", "0/0", in_place=True).images
    """
    found = open_for_editing(dataset, out, in_place)
    stream, image_id = _find_image(found, source, options)
    require_editable(stream, options)
    result = PropagateResult(Path(out).absolute() if out else found.root)
    with open_editor(
        found, out, "propagate", {"stream": stream.label, "image": image_id}, progress
    ) as editor:
        scene = open_scene(stream, options)
        carry_poses(scene, image_id, result, progress)
        if in_place:
            scene.require_dump_to_agree()
        if not editor.has_done(stream.label):
            with (
                open_pool(workers, result.images) as pool,
                editor.change(stream.label, [stream.gt_file, stream.camera_file]) as change,
            ):
                scene.stage(change, "propagate", options, pool, progress)
    return result


def _find_image(layout: BopLayout, name: str, options: PoseOptions) -> tuple[Stream, int]:
    scene, _, image = name.strip().replace("\\", "/").rpartition("/")
    if not scene or not image.isdecimal():
        raise InputError(flag("from"), f"{name!r} names no image", "Give SCENE/IMAGE, as in 0/3")
    dataset = BopDataset(
        layout, layout.select(options.selection), Source.of(options, layout.root), lenient=True
    )
    stream = dataset.find_sequence(scene).bop_stream()
    assert stream
    alike = [one.label for one in dataset.streams if one.folder.name == stream.folder.name]
    if scene != stream.label and len(alike) > 1:
        raise InputError(flag("from"), f"scene {scene} may be {' or '.join(alike)}", "Give its whole name")
    return stream, int(image)


def carry_poses(scene: EditedScene, source_id: int, result: PropagateResult, progress: Progress) -> None:
    """Edits the scene's other images, and counts into `result`. Raises InputError if none gets a pose."""
    where = scene.stream.folder
    if not scene.entries(source_id):
        raise InputError(
            where, f"image {source_id} has no poses", "Place its objects first, or choose another"
        )
    others = [image_id for image_id in scene.image_ids if image_id != source_id]
    if not others:
        raise InputError(where, "it has only one image", "Skip this step, or import more views of the scene")
    source = _SourceView(scene, source_id)
    counter = ProgressCounter(progress, "Carrying poses", len(others))
    for image_id in others:
        link = source.link_to(image_id)
        if isinstance(link, str):
            result.skipped[image_id] = link
        else:
            source.carry_to(image_id, link, result)
        counter.step()
    if not result.poses:
        reason = next(iter(result.skipped.values()), "the objects lie outside them")
        remedy = (
            "Check the camera poses' axes and unit in " + command("import") + ", or place an object there"
        )
        raise InputError(where, f"no pose could be carried to the scene's other images: {reason}", remedy)


class _SourceView:
    """The image that poses are carried from. Its camera's frame serves as the world."""

    def __init__(self, scene: EditedScene, image_id: int) -> None:
        self._scene = scene
        self._image_id = image_id
        self._entries = scene.entries(image_id)
        self._camera = scene.reader.scene.camera(image_id)
        self._view = scene.depth_view(image_id, np.eye(4))
        # A rough pose is carried as it is, to be refined afterwards. Its fit is what other views must show.
        fits = {entry: self._fit(entry, self._view) for entry in self._entries}
        self._fits = {entry: fit for entry, fit in fits.items() if fit is not None}
        meshes = [scene.mesh_m(entry.obj_id) for entry in self._entries]
        poses = map(self._best_pose, self._entries)
        vertices = [transform(pose, mesh.vertices) for pose, mesh in zip(poses, meshes, strict=True)]
        firsts = np.cumsum([0, *map(len, vertices[:-1])])
        faces = [mesh.faces + first for mesh, first in zip(meshes, firsts, strict=True)]
        self._all_objects = Mesh(np.concatenate(vertices), np.concatenate(faces))

    def _fit(self, entry: PoseEntry, view: DepthView | None) -> Floats | None:
        """The `camera_from_model` at which its own image's depth shows an entry, if it does."""
        if view is None:
            return None
        mesh_m = self._scene.mesh_m(entry.obj_id)
        refinement = refine_pose(mesh_m, entry.camera_from_model, [view])
        if not refinement.failure:
            return refinement.world_from_model
        is_plain = PoseInView.render(mesh_m, entry.camera_from_model, view).is_plain
        return entry.camera_from_model if is_plain else None

    def _best_pose(self, entry: PoseEntry) -> Floats:
        return self._fits.get(entry, entry.camera_from_model)

    def _distance_m(self, obj_id: int, first: Floats, second: Floats) -> float:
        centre = self._scene.mesh_m(obj_id).centre
        return float(np.linalg.norm(transform(first, centre) - transform(second, centre)))

    def _matches(self, image_id: int, camera_from_source: Floats) -> dict[PoseEntry, PoseEntry]:
        """For some of this image's entries, the other image's entry of the same object."""
        pairs = [
            (
                self._distance_m(
                    own.obj_id, camera_from_source @ own.camera_from_model, other.camera_from_model
                ),
                own,
                other,
            )
            for own in self._entries
            for other in self._scene.entries(image_id)
            if other.obj_id == own.obj_id
        ]
        matches: dict[PoseEntry, PoseEntry] = {}
        for distance_m, own, other in sorted(pairs, key=lambda pair: pair[0]):
            is_near = distance_m < _SAME_PLACE_SHARE * self._scene.mesh_m(own.obj_id).diagonal
            if is_near and own not in matches and other not in matches.values():
                matches[own] = other
        return matches

    def _has_camera_poses(self, image_id: int) -> bool:
        return all(self._scene.camera_from_world(one) is not None for one in (self._image_id, image_id))

    def link_to(self, image_id: int) -> Floats | str:
        """`camera_from_source` of another image, or why that is not known."""
        source_from_world = self._scene.camera_from_world(self._image_id)
        camera_from_world = self._scene.camera_from_world(image_id)
        if source_from_world is not None and camera_from_world is not None:
            return camera_from_world @ np.linalg.inv(source_from_world)
        view = self._scene.depth_view(image_id, np.eye(4))
        links = list(self._links_by_objects(image_id, view))
        if not links:
            return _NO_LINK
        if view:
            links.sort(key=lambda link: -PoseInView.render(self._all_objects, link, view).quality)
            links = [
                polish(self._all_objects, link, [view], _LINK_SCALES) for link in links[:_CANDIDATES_POLISHED]
            ]
            scores = [PoseInView.render(self._all_objects, link, view).quality for link in links]
        else:
            scores = [len(self._matches(image_id, link)) for link in links]
        best = links[int(np.argmax(scores))]
        rivals = [
            link for link, score in zip(links, scores, strict=True) if score >= _AS_GOOD_SHARE * max(scores)
        ]
        return _AMBIGUOUS if any(self._gives_other_poses(best, link) for link in rivals) else best

    def _links_by_objects(self, image_id: int, view: DepthView | None) -> Iterator[Floats]:
        """Each `camera_from_source` that an object gives which somebody has placed in both images."""
        for other in self._scene.entries(image_id):
            same_model = [own for own in self._entries if own.obj_id == other.obj_id]
            if other.source == "carried":
                continue
            camera_from_model = other.camera_from_model
            if view and same_model:
                mesh_m = self._scene.mesh_m(other.obj_id)
                camera_from_model = refine_pose(mesh_m, camera_from_model, [view]).world_from_model
            for own in same_model:
                equivalents = camera_from_model @ self._scene.symmetry_transforms(own.obj_id)
                yield from equivalents @ np.linalg.inv(self._best_pose(own))

    def _gives_other_poses(self, first: Floats, second: Floats) -> bool:
        """Whether two camera poses put some object in places that no symmetry makes equal."""
        for entry in self._entries:
            mesh_m = self._scene.mesh_m(entry.obj_id)
            corners = transform(first @ entry.camera_from_model, mesh_m.corners)
            equivalents = second @ entry.camera_from_model @ self._scene.symmetry_transforms(entry.obj_id)
            gaps_m = [
                np.linalg.norm(transform(pose, mesh_m.corners) - corners, axis=1).max()
                for pose in equivalents
            ]
            if min(gaps_m) > _SAME_PLACE_SHARE / 2 * mesh_m.diagonal:
                return True
        return False

    def carry_to(self, image_id: int, camera_from_source: Floats, result: PropagateResult) -> None:
        scene = self._scene
        camera = scene.reader.scene.camera(image_id)
        view = scene.depth_view(image_id, camera_from_source)
        carried = [
            entry
            for entry in self._entries
            if touches(
                scene.mesh_m(entry.obj_id), camera_from_source @ entry.camera_from_model, camera, camera.image
            )
        ]
        seen = {
            entry: PoseInView.render(scene.mesh_m(entry.obj_id), self._fits[entry], view)
            for entry in carried
            if view and entry in self._fits
        }
        absent = [entry for entry in seen if seen[entry].is_contradicted]
        if self._is_wrong_link(image_id, seen.values()):
            result.skipped[image_id] = _ELSEWHERE.format("the objects")
            return
        if absent:
            result.skipped[image_id] = _ELSEWHERE.format(count(len(absent), "object"))

        matches = {
            own: other
            for own, other in self._matches(image_id, camera_from_source).items()
            if own not in seen or not self._is_neighbour(other, seen[own])
        }
        entries = scene.entries(image_id)
        entries[:] = [
            one for one in entries if one in matches.values() or not self._is_stale(one, camera_from_source)
        ]
        for entry in carried:
            pose = camera_from_source @ entry.camera_from_model
            if entry in absent:
                continue
            if entry not in matches:
                scene.add(image_id, entry.obj_id, pose, "carried")
            elif self._has_camera_poses(image_id) or matches[entry].source == "carried":
                matches[entry].move(pose, "carried")
            elif view:  # it gave the camera pose, and is to give it again the next time
                matches[entry].move(camera_from_source @ self._best_pose(entry), "refined")
        result.images += len(carried) > len(absent)
        result.poses += len(carried) - len(absent)

    def _is_wrong_link(self, image_id: int, seen: Collection[PoseInView]) -> bool:
        """Whether another image's depth speaks against its camera pose, given the fitted objects in it."""
        confirmed = sum(one.is_confirmed for one in seen)
        contradicted = sum(one.is_contradicted for one in seen)
        if seen and not self._has_camera_poses(image_id):  # it was fitted to these very objects
            return bool(contradicted or not confirmed)
        if contradicted > confirmed:
            return True
        # A wrong camera pose may also put them all under the table, where they merely look hidden.
        return not confirmed and any(self._view and one.is_occlusion_contradicted(self._view) for one in seen)

    def _is_neighbour(self, other: PoseEntry, carried: PoseInView) -> bool:
        """Whether the depth shows another image's entry as an instance of its own, beside a carried one."""
        if other.source == "carried":
            return False
        view = carried.view._replace(camera_from_world=np.eye(4))
        mesh_m = self._scene.mesh_m(other.obj_id)
        if carried.explains(PoseInView.render(mesh_m, other.camera_from_model, view)):
            return False
        fit = self._fit(other, view)
        return fit is not None and not carried.explains(PoseInView.render(mesh_m, fit, view))

    def _is_stale(self, entry: PoseEntry, camera_from_source: Floats) -> bool:
        """Whether an entry without a match was carried from an object that this image no longer has."""
        source_from_model = np.linalg.solve(camera_from_source, entry.camera_from_model)
        mesh_m = self._scene.mesh_m(entry.obj_id)
        return entry.source == "carried" and touches(
            mesh_m, source_from_model, self._camera, self._camera.image
        )
