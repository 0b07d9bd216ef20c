"""`repair --convention`: undoes one mistake in the poses or cameras, and verifies the result.

The correction is scored on every image, against its depth or else its boxes. What to change is then decided
for the whole dataset, so that a scene with little evidence follows the others.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal

import numpy as np

from ...core.errors import InputError
from ...core.messages import command, count, flag
from ...datasets.bop.dataset import SceneSource, Source
from ...datasets.bop.layout import Stream
from ...datasets.bop.scene import Scene
from ...datasets.bop.writer import ImageEntries, write_scene
from ...jobs.journal import Change
from ...jobs.pool import Pool
from ...jobs.progress import Progress, ProgressCounter
from ...verification import tolerances as tol
from ...verification.sampled_pose_check import PoseScores
from ..diagnose.corrections import POSE_CONVENTIONS, Correction
from ..diagnose.image_size import contradicts_root_camera
from ..diagnose.per_image_causes import FlaggedImages
from ..diagnose.pose_scorers import DepthScorer, PoseScorer, PoseScorers
from ..diagnose.scene_causes import find_cause
from ..options import Convention

_MAJORITY = 0.75  # of the images that decide, for the undecided ones to follow them
_SCALE_DIGITS = 9  # more would only show the rounding of a product
_OF_CAMERAS = ("depth-scale", "resized")
_UNCHANGED = ". Nothing was changed"
_ASK_CHECK = command("check", deep="") + " names the cause, if there is one"

Verdict = Literal["better", "worse", "ambiguous", "untested"]
"""How an image fits once it is corrected. `ambiguous` is for visible poses that fit about as before."""


@dataclass
class _ImageTrial:
    verdict: Verdict = "untested"
    gain: float = 0.0
    corrected: PoseScores | None = None
    rivals: dict[Convention, PoseScores] = field(default_factory=dict)
    """Its scores under the other conventions for poses."""
    verified_ids: set[int] = field(default_factory=set)
    """The stored ids of the poses that then fit."""
    has_stale_boxes: bool = False
    is_behind_camera: bool = False
    favours_a_rival: bool = False
    """Whether one of `rivals` clearly beats the stored poses."""


@dataclass
class _SceneTrial:
    stream: Stream
    correction: Correction
    images: dict[int, _ImageTrial]
    """Those that the correction would change, by id."""
    obj_ids: set[int]
    has_other_root_camera: bool

    def verdicts(self) -> Counter[Verdict]:
        return Counter(image.verdict for image in self.images.values())


@dataclass
class ConventionPlan:
    stream: Stream
    correction: Correction
    images: list[int]
    notes: list[str]


def plan_convention(
    source: Source, streams: Sequence[Stream], convention: Convention, pool: Pool, progress: Progress
) -> list[ConventionPlan]:
    """A plan for each scene. Raises InputError if the result would not fit, or would be a guess."""
    suggestions = list(pool.map(_suggestion, [(source, stream, convention) for stream in streams]))
    shared = _shared_correction(list(filter(None, suggestions)))
    if shared is None:
        return []
    trials = []
    counter = ProgressCounter(progress, "Planning scenes", len(streams))
    tasks = [(source, stream, shared, own) for stream, own in zip(streams, suggestions, strict=True)]
    for trial in pool.map(_try_scene, tasks):
        trials.append(trial)
        counter.step()

    in_dataset = sum((trial.verdicts() for trial in trials), Counter[Verdict]())
    has_meshes = bool(source.models.files)
    could_tell = has_meshes and any(image.corrected for trial in trials for image in trial.images.values())
    if could_tell and not in_dataset["better"]:
        for trial in trials:
            _require_no_better_convention(trial, list(trial.images.values()))
        return []
    return [_plan(trial, in_dataset, has_meshes) for trial in trials]


def _suggestion(task: tuple[Source, Stream, Convention]) -> Correction | None:
    """What the convention means for this scene, or None if it has a size that the scene does not show."""
    dataset, stream, convention = task
    if convention in POSE_CONVENTIONS:
        return Correction(convention)
    source = dataset.for_scene(Scene(stream))
    scorers = PoseScorers(source)
    flagged = []
    for image_id in source.scene.gt:  # the mistake may concern only a few of them
        if scorer := scorers.by_depth(image_id) or scorers.by_boxes(image_id):
            stored = scorer.score(Correction())
            if stored.is_refuted.any() or (stored.is_tested.any() and not stored.fits.any()):
                flagged.append(image_id)
    cause = find_cause(source, flagged) or find_cause(source) or FlaggedImages.of(source).cause(source)
    if cause and cause.correction.convention != convention:
        raise InputError(cause.path, cause.message, cause.remedy + _UNCHANGED)
    return cause.correction if cause else None


def _shared_correction(suggestions: list[Correction]) -> Correction | None:
    """The commonest suggestion. Each scene shows only some objects, so their ids are put together."""
    if not suggestions:
        return None
    if suggestions[0].obj_ids:
        votes = Counter(pair for one in suggestions for pair in one.obj_ids.items())
        return Correction("swapped-ids", obj_ids=dict(pair for pair, _ in reversed(votes.most_common())))
    sizes = [(one.depth_factor, one.image_scale) for one in suggestions]
    return suggestions[sizes.index(Counter(sizes).most_common(1)[0][0])]


def _try_scene(task: tuple[Source, Stream, Correction, Correction | None]) -> _SceneTrial:
    """Tries the dataset's correction, and the scene's own where that is another."""
    dataset, stream, shared, own = task
    source = dataset.for_scene(Scene(stream))
    trial = _try_correction(source, shared)
    if own and own != shared:
        other = _try_correction(source, own)
        shared_gain, own_gain = (sum(image.gain for image in one.images.values()) for one in (trial, other))
        if not shared.obj_ids or own_gain > shared_gain + tol.CLEAR_SENSOR_GAIN:
            return other
    if own is None and not shared.obj_ids and not trial.verdicts()["better"]:
        trial.images.clear()  # sizes and scales differ between sensors, so a scene must show its own
    return trial


def _try_correction(source: SceneSource, correction: Correction) -> _SceneTrial:
    scene = source.scene
    scorers = PoseScorers(source)
    corrected_before = _corrected_before(scene, correction)
    images = {}
    obj_ids: set[int] = set()
    for image_id in scene.gt:
        stored = scene.poses(image_id)
        obj_ids.update(stored.obj_ids)
        if correction.convention not in _OF_CAMERAS and (
            _corrected_poses(scene, image_id, correction) == scene.gt.rows(image_id)
        ):
            continue
        by_boxes = scorers.by_boxes(image_id)
        # Boxes that were not resized with the images side with the old cam_K.
        scorer = scorers.by_depth(image_id) or (None if correction.convention == "resized" else by_boxes)
        image = _try_image(scorer, correction) if scorer else _ImageTrial()
        if image_id in corrected_before and image.verdict not in ("better", "worse"):
            continue
        images[image_id] = image
        if by_boxes and by_boxes.has_models:
            # The box of a sliver misses its projection under any reading.
            missed_before = by_boxes.score(Correction()).is_refuted
            image.has_stale_boxes = bool((by_boxes.score(correction).is_refuted & ~missed_before).any())
        distances = correction.poses(stored.camera_from_model)[:, 2, 3]
        image.is_behind_camera = bool(len(stored) and np.median(distances) <= 0)
    return _SceneTrial(scene.stream, correction, images, obj_ids, contradicts_root_camera(scene))


def _corrected_before(scene: Scene, correction: Correction) -> set[int]:
    """The images in which the scene's log shows this very mistake as undone."""
    runs = (run for run in scene.runs if run.get("convention") == correction.convention)
    return {image_id for run in runs for image_id in run.get("corrected_images", ())}


def _try_image(scorer: PoseScorer, correction: Correction) -> _ImageTrial:
    stored = scorer.score(Correction())
    corrected = scorer.score(correction)
    gain = corrected.total - stored.total
    image = _ImageTrial(gain=gain, corrected=corrected)
    image.verified_ids = set(compress(scorer.obj_ids, corrected.fits))
    if correction.convention in POSE_CONVENTIONS:
        others = (name for name in POSE_CONVENTIONS if name != correction.convention)
        image.rivals = {name: scorer.score(Correction(name)) for name in others}
        best_rival = max(rival.total for rival in image.rivals.values())
        image.favours_a_rival = best_rival > stored.total + tol.CLEAR_SENSOR_GAIN

    is_clear = abs(gain) > tol.CLEAR_GAIN
    if isinstance(scorer, DepthScorer) and not scorer.depth.is_exact:
        mended = corrected.fitting - stored.fitting + stored.refuted - corrected.refuted
        is_clear = abs(gain) > tol.CLEAR_SENSOR_GAIN and mended * gain > 0
    if is_clear:
        image.verdict = "better" if gain > 0 else "worse"
    elif (stored.fits | corrected.fits).any():
        image.verdict = "ambiguous"
    return image


def _plan(trial: _SceneTrial, in_dataset: Counter[Verdict], has_meshes: bool) -> ConventionPlan:
    label = trial.stream.label
    in_scene = trial.verdicts()
    majority = _majority(in_scene if in_scene["better"] or in_scene["worse"] else in_dataset)
    if majority is None and in_scene["ambiguous"]:
        cause = (
            f"some images fit better when read as {trial.correction.convention} and some worse, and nothing"
            f" tells which is true of {count(in_scene['ambiguous'], 'image')} here"
        )
        remedy = "Choose the scenes that have the mistake with " + flag("scenes")
        raise InputError(trial.stream.gt_file, cause, remedy + _UNCHANGED)
    chosen = {"better", "ambiguous", "untested"} if majority == "better" else {"better"}
    changed = {image_id: image for image_id, image in trial.images.items() if image.verdict in chosen}
    if changed:
        _require_no_better_convention(trial, list(changed.values()))
        _require_fit(trial, list(changed.values()))

    notes = []
    if in_scene["worse"]:
        notes.append(f"{count(in_scene['worse'], 'image')} fit better as they are, and were left alone")
    if undecided := in_scene["ambiguous"] + in_scene["untested"]:
        outcome = "changed like the others" if majority == "better" else "left alone"
        notes.append(f"nothing could verify {count(undecided, 'image')}, which were {outcome}")
    if changed:
        notes += _caveats(trial, changed.values(), has_meshes)
    return ConventionPlan(trial.stream, trial.correction, list(changed), [f"{label}: {n}" for n in notes])


def _majority(verdicts: Counter[Verdict]) -> Verdict | None:
    """If no image decides, the user's word stands."""
    decided = verdicts["better"] + verdicts["worse"]
    if verdicts["better"] >= _MAJORITY * decided:
        return "better"
    return "worse" if verdicts["worse"] >= _MAJORITY * decided else None


def _require_no_better_convention(trial: _SceneTrial, images: list[_ImageTrial]) -> None:
    scored = [image for image in images if image.verdict == "better" or image.favours_a_rival]
    scored = [image for image in scored if image.rivals]
    if not scored:
        return
    named = PoseScores.joined([image.corrected for image in scored if image.corrected])
    rivals = {name: PoseScores.joined([image.rivals[name] for image in scored]) for name in scored[0].rivals}
    best = max(rivals, key=lambda name: rivals[name].total)
    if rivals[best].clearly_beats(named):
        cause = (
            f"read as {trial.correction.convention}, {count(named.fitting, 'pose')} would fit the"
            f" images; read as {best}, {rivals[best].fitting} would"
        )
        raise InputError(
            trial.stream.gt_file, cause, "Run " + command("repair", convention=best) + _UNCHANGED
        )


def _require_fit(trial: _SceneTrial, images: list[_ImageTrial]) -> None:
    fitting = sum(image.corrected.fitting for image in images if image.corrected)
    refuted = sum(image.corrected.refuted for image in images if image.corrected)
    is_better = any(image.verdict == "better" for image in images)
    if refuted > tol.STILL_REFUTED_SHARE * fitting or (is_better and not fitting):
        problem = f"{count(fitting, 'pose')} would fit the images and {refuted} would not"
    elif not fitting and all(image.is_behind_camera for image in images):
        problem = "the poses would lie behind the camera"
    else:
        return
    cause = f"read as {trial.correction.convention}, {problem}"
    raise InputError(trial.stream.gt_file, cause, _ASK_CHECK + _UNCHANGED)


def _caveats(trial: _SceneTrial, changed: Iterable[_ImageTrial], has_meshes: bool) -> Iterator[str]:
    """What the correction leaves open."""
    correction = trial.correction
    if not has_meshes:
        yield "there are no meshes, so the rotations were not verified"
    if correction.convention == "resized" and trial.has_other_root_camera:
        yield "the dataset's camera file was not changed, and describes another image size"
    if correction.obj_ids:
        verified_ids = {obj_id for image in trial.images.values() for obj_id in image.verified_ids}
        if unverified := sorted(trial.obj_ids - verified_ids - correction.obj_ids.keys()):
            yield f"no image settles these ids, which were kept: {', '.join(map(str, unverified))}"
    if any(image.has_stale_boxes for image in changed):
        yield "its boxes and masks are not those of the result; run " + command("annotate")


def stage_convention(plan: ConventionPlan, change: Change) -> None:
    scene = Scene(plan.stream)
    correction = plan.correction
    with write_scene(scene, change, "leave") as writer:
        for image_id in plan.images:
            if correction.convention in _OF_CAMERAS:
                writer.set_camera(image_id, _corrected_camera(scene, image_id, correction))
            else:
                rows = _corrected_poses(scene, image_id, correction)
                writer.add(ImageEntries(image_id, (0, 0), pose_rows=rows))
    writer.log(
        "repair",
        convention=correction.convention,
        obj_ids=dict(correction.obj_ids),
        depth_factor=correction.depth_factor,
        image_scale=correction.image_scale,
        corrected_images=plan.images,
    )


def _corrected_poses(scene: Scene, image_id: int, correction: Correction) -> list[dict[str, Any]]:
    """Every other key stays, and so does each value that the correction leaves as it is."""
    stored = scene.poses(image_id)
    rows = [dict(row) for row in scene.gt.rows(image_id)]
    poses = correction.poses(stored.camera_from_model)
    for row, pose, obj_id in zip(rows, poses, correction.ids(stored.obj_ids), strict=True):
        for key, value in (("cam_R_m2c", pose[:3, :3]), ("cam_t_m2c", pose[:3, 3])):
            if not np.array_equal(np.ravel(row[key]), value.ravel()):
                row[key] = value.reshape(np.shape(row[key])).tolist()
        if obj_id != float(row["obj_id"]):
            row["obj_id"] = obj_id
    return rows


def _corrected_camera(scene: Scene, image_id: int, correction: Correction) -> dict[str, Any]:
    camera = correction.camera(scene.camera(image_id))
    entry = dict(scene.cameras[image_id])
    if correction.convention == "resized":
        entry["cam_K"] = camera.K.ravel().tolist()
    elif depth := scene.depth_file(image_id):
        entry["depth_scale"] = float(f"{depth.scale_mm * correction.depth_factor:.{_SCALE_DIGITS}g}")
    return entry
