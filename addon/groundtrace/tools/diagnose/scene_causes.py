"""Names the one mistake, if there is one, that puts a scene's poses at odds with its images.

Each known mistake is undone in turn on a few images. It is the cause if the poses then fit.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.messages import command, flag
from ...datasets.bop.dataset import SceneSource
from ...datasets.bop.scene import Scene
from ...datasets.bop.unit_check import UnitError, require_plausible_units
from ...labelling.options import LabelOptions
from ...verification import tolerances as tol
from ...verification.sampled_pose_check import PoseScores
from . import scale_and_offset_fit
from .corrections import POSE_CONVENTIONS, Correction
from .image_size import ResizeEvidence, depth_size, likely_scales, resize_evidence
from .pose_scorers import BoxScorer, DepthScorer, PoseScorer, PoseScorers, scores_of

_IMAGES_LOOKED_AT = 3
_MOST_IMAGES = 12  # when more are needed to meet every object
_FEWEST_ORIGINS = 3  # fewer may fall into their boxes by chance
_FACTOR_BEYOND_DOUBT = 1.5
_NEAREST_LIKELY_M = 0.15  # poses that are nearer are more likely in another unit than the depth is

_TRUST = "; if the files are right as they are, give " + flag("trust-poses")


@dataclass(frozen=True)
class Cause:
    code: str
    path: Path
    message: str
    remedy: str
    correction: Correction
    is_certain: bool = True
    fitting: int = 0
    """How many of the sampled poses fit once it is corrected."""

    def refusal(self) -> InputError:
        return InputError(self.path, self.message, self.remedy + _TRUST + ". Nothing was changed")


def require_no_cause(source: SceneSource, trust_poses: bool, flagged: Sequence[int] = ()) -> None:
    """Raises InputError if the scene's units are wrong or, unless its poses are trusted, a cause is found."""
    cause = cause_behind_units(source, trust_poses)
    if cause is None and not trust_poses:
        cause = find_cause(source, flagged)
    if cause:
        raise cause.refusal()


def cause_behind_units(source: SceneSource, trust_poses: bool = False) -> Cause | None:
    """None if the units are plausible, and a `Cause` if they only seem wrong. Else raises `UnitError`."""
    try:
        require_plausible_units(source)
    except UnitError:
        cause = None if trust_poses else find_cause(source)
        if cause is None or not _outweighs_units(cause.correction, source):
            raise
        return cause
    return None


def _outweighs_units(correction: Correction, source: SceneSource) -> bool:
    """A slight correction cannot make units seem wrong, though it may lay a speck of a model on the depth."""
    if correction.depth_factor != 1:
        return _is_beyond_doubt(correction) and _distance_m(source) >= _NEAREST_LIKELY_M
    return correction.convention is not None


def _is_beyond_doubt(correction: Correction) -> bool:
    return bool(abs(np.log(correction.depth_factor)) > np.log(_FACTOR_BEYOND_DOUBT))


def _distance_m(source: SceneSource) -> float:
    images = map(source.image, sample_images(source.scene))
    poses = [instance.camera_from_model for image in images for instance in image.instances]
    return float(np.median([np.linalg.norm(pose[:3, 3]) for pose in poses]))


def sample_images(scene: Scene, flagged: Sequence[int] = ()) -> list[int]:
    """A few images from all over the scene, or flagged ones that between them show every object."""
    pool = list(flagged) or [i for i in scene.gt if i in scene.cameras and scene.gt[i]]
    chosen = pool[:: max(1, len(pool) // _IMAGES_LOOKED_AT)][:_IMAGES_LOOKED_AT]
    met = {obj_id for image_id in chosen for obj_id in scene.poses(image_id).obj_ids} if flagged else set()
    for image_id in flagged:
        obj_ids = set(scene.poses(image_id).obj_ids)
        if len(chosen) < _MOST_IMAGES and not obj_ids <= met:
            chosen.append(image_id)
            met |= obj_ids
    return chosen


def find_cause(source: SceneSource, flagged: Sequence[int] = ()) -> Cause | None:
    """Looks for a mistake that runs through the scene. It reads a few depth images, and needs no OpenGL.

    Args:
        source: The scene.
        flagged: Images that are known to be at odds with their poses. Without any, the search ends as soon
            as a few images raise no doubt.
    """
    image_ids = sample_images(source.scene, flagged)
    suspicion = _size_suspicion(source.scene)
    reader = PoseScorers(source)
    by_depth = [scorer for scorer in map(reader.by_depth, image_ids) if scorer]
    scorers: Sequence[PoseScorer] = by_depth or [one for one in map(reader.by_boxes, image_ids) if one]
    if scorers:
        stored = scores_of(scorers, Correction())
        if by_depth and not stored.raises_doubt:
            suspicion = None
        if flagged or stored.raises_doubt:
            candidates = list(_candidates(source, scorers, by_depth, stored, suspicion))
            if found := _best(scorers, candidates, stored):
                return _describe(source, scorers[0], *found, stored)
    if suspicion:
        correction = Correction("resized", image_scale=suspicion.scale)
        return replace(
            _resized(source.scene, correction, suspicion.evidence), is_certain=suspicion.is_certain
        )
    return None


def _size_suspicion(scene: Scene) -> ResizeEvidence | None:
    """What the scene's first image suggests."""
    with suppress(InputError, StopIteration):
        return resize_evidence(scene, next(iter(scene.gt)))
    return None


def _candidates(
    source: SceneSource,
    scorers: Sequence[PoseScorer],
    by_depth: Sequence[DepthScorer],
    stored: PoseScores,
    suspicion: ResizeEvidence | None,
) -> Iterator[Correction]:
    """Of two that fit equally well, the first is taken."""
    yield from (Correction(name) for name in POSE_CONVENTIONS)
    if suspicion:
        yield Correction("resized", image_scale=suspicion.scale)
    if obj_ids := _right_ids(source, scorers, stored):
        yield Correction("swapped-ids", obj_ids=obj_ids)
    if by_depth:  # boxes may be left from before the images were resized, so they cannot tell the size
        scales = likely_scales(source.scene, next(iter(source.scene.gt)))
        yield from (Correction("resized", image_scale=scale) for scale in scales)
        yield Correction(depth_is_distance=True)
        yield from scale_and_offset_fit.depth_scales(by_depth)
        yield from scale_and_offset_fit.offsets(by_depth)
        yield from scale_and_offset_fit.lenses(by_depth)


def _right_ids(source: SceneSource, scorers: Sequence[PoseScorer], stored: PoseScores) -> dict[int, int]:
    """For each object whose model does not fit, the one that does."""
    obj_ids = np.concatenate([scorer.obj_ids for scorer in scorers])
    best = {obj_id: stored.of(obj_ids == obj_id) for obj_id in np.unique(obj_ids).tolist()}
    doubted = [obj_id for obj_id, scores in best.items() if scores.raises_doubt]
    right_ids = {}
    for model in source.models.files if doubted else ():
        with suppress(InputError):  # a damaged mesh that the scene does not use
            tried = scores_of(scorers, Correction(obj_ids=dict.fromkeys(doubted, model)))
            for obj_id in doubted:
                own = tried.of(obj_ids == obj_id)
                is_better = own.total > best[obj_id].total
                if is_better and own.clearly_beats(stored.of(obj_ids == obj_id)):
                    best[obj_id] = own
                    right_ids[obj_id] = model
    return _completed_swap(right_ids, source, scorers, stored) if right_ids else {}


def _completed_swap(
    right_ids: dict[int, int], source: SceneSource, scorers: Sequence[PoseScorer], stored: PoseScores
) -> dict[int, int]:
    """Gives another model to each id whose own has gone to a different id, unless it plainly fits its own.

    A small model may fit the depth of a larger one, so that only one half of a swap shows by itself.
    """
    obj_ids = np.concatenate([scorer.obj_ids for scorer in scorers])
    present = {obj_id for image_id in source.scene.gt for obj_id in source.scene.poses(image_id).obj_ids}
    right_ids = dict(right_ids)
    kept: set[int] = set()
    while displaced := (present & set(right_ids.values())) - right_ids.keys() - kept:
        obj_id = min(displaced)
        own = obj_ids == obj_id
        free = source.models.files.keys() - right_ids.values() - (present - right_ids.keys())
        tried = {}
        for model in sorted(free, key=lambda model: model not in right_ids):  # in a tie, close the cycle
            with suppress(InputError):
                tried[model] = scores_of(scorers, Correction(obj_ids={obj_id: model})).of(own)
        best = max(tried, key=lambda model: tried[model].total, default=None)
        if best is None or stored.of(own).clearly_beats(tried[best]):
            kept.add(obj_id)
        else:
            right_ids[obj_id] = best
    return right_ids


def _best(
    scorers: Sequence[PoseScorer], candidates: Sequence[Correction], stored: PoseScores
) -> tuple[Correction, PoseScores] | None:
    tried = [(correction, scores_of(scorers, correction)) for correction in candidates]
    correction, corrected = max(tried, key=lambda pair: pair[1].total)
    if not corrected.clearly_beats(stored):
        return None
    if correction.obj_ids and corrected.fitting - stored.fitting < 2:  # one may be chance
        return None
    first = scorers[0]
    if isinstance(first, BoxScorer) and not first.has_models and corrected.fitting < _FEWEST_ORIGINS:
        return None
    if correction.convention in POSE_CONVENTIONS or not isinstance(first, DepthScorer):
        return correction, corrected

    moves_surfaces = any(correction.offset_m) or correction.depth_bias_m or correction.depth_factor != 1
    is_fitted = correction.radial_k1 or moves_surfaces
    is_plain = correction.convention and _is_beyond_doubt(correction)
    if is_fitted and not is_plain and corrected.fitting < tol.FEWEST_FOR_AN_ESTIMATE:
        return None
    if moves_surfaces:
        poses_m = np.concatenate([scorer.poses_m for scorer in scorers])
        distance_m = float(np.median(poses_m[corrected.fits, 2, 3]))
        moved_m = np.linalg.norm(correction.offset_m) + abs(1 / correction.depth_factor - 1) * distance_m
        moved_m += abs(correction.depth_bias_m)
        if moved_m <= first.depth.bias_limit_m(distance_m):
            return None
    aside = replace(correction, offset_m=tuple(np.add(correction.offset_m, [tol.ASIDE_M, tol.ASIDE_M, 0])))
    if tol.CORRECTION_GAIN * scores_of(scorers, aside).total > corrected.total:
        return None
    return correction, corrected


def _describe(
    source: SceneSource, scorer: PoseScorer, correction: Correction, corrected: PoseScores, stored: PoseScores
) -> Cause:
    stream = source.scene.stream
    against = "the depth" if isinstance(scorer, DepthScorer) else "their boxes"
    evidence = (
        f"with that undone, {corrected.fitting} of {corrected.is_tested.sum()} sampled poses"
        f" fit {against}, and {stored.fitting} do now"
    )
    remedy = "Run " + command("repair", convention=correction.convention)
    code = "pose-convention"
    path = stream.gt_file
    if correction.convention == "resized":
        return _resized(source.scene, correction, evidence)
    if correction.convention in POSE_CONVENTIONS:
        mistake = POSE_CONVENTIONS[correction.convention].mistake
    elif correction.obj_ids:
        pairs = ", ".join(
            f"{stored} is model {right}" for stored, right in sorted(correction.obj_ids.items())
        )
        mistake = f"the object ids are swapped: {pairs}"
    elif correction.radial_k1 == 0:
        path = stream.camera_file
        mistake = "the cameras have a lens distortion, and the images have none"
        remedy = "Remove dist_coeffs, from the dataset's camera file too"
    elif correction.radial_k1:
        path = stream.camera_file
        mistake = (
            f"the images have a lens distortion that cam_K ignores, with k1 about {correction.radial_k1:+.2f}"
        )
        remedy = "Give each camera the dist_coeffs of your calibration, or undistort the images and the depth"
    elif any(correction.offset_m):
        x, y, z = (round(1000 * value) for value in correction.offset_m)
        mistake = (
            f"the poses have a constant offset: the depth shows the objects ({x}, {y}, {z}) mm from them"
        )
        remedy = "Add that to each cam_t_m2c, or correct the calibration of the depth"
    elif correction.depth_bias_m:
        code = "depth-scale"
        path = stream.depth_folder
        mistake, remedy = _depth_bias_advice(round(1000 * correction.depth_bias_m))
    elif correction.depth_is_distance:
        code = "depth-scale"
        path = stream.depth_folder
        mistake = "the depth images hold the distance along each ray, and BOP's hold z"
        remedy = "Convert them to planar depth"
    else:
        assert isinstance(scorer, DepthScorer)
        code = "depth-scale"
        path = stream.camera_file
        scale = 1000 * scorer.depth.step_m
        right = scale * correction.depth_factor
        mistake = f"depth_scale is {scale:g}, and the depth meets the models at {right:.4g}"
        if correction.convention is None:
            remedy = f"Multiply depth_scale by {correction.depth_factor:.4f}, which is an estimate"
    if correction.offset_m[2] < 0 or (correction.convention is None and correction.depth_factor > 1):
        remedy += ". If the sensor reads short, labelling its depth as it is takes a larger " + flag(
            "delta-mm"
        )
    return Cause(code, path, f"{mistake} ({evidence})", remedy, correction, fitting=corrected.fitting)


def _depth_bias_advice(bias_mm: int) -> tuple[str, str]:
    """The mistake and its remedy."""
    if bias_mm > 0:
        return f"the depth lies {bias_mm} mm behind the models", "Subtract that from the depth images"
    as_it_is = flag("delta-mm", f"{LabelOptions().delta_mm - bias_mm:g}") + " and " + flag("trust-poses")
    remedy = "The sensor reads short: add that to the depth images, or label them as they are with "
    return f"the depth lies {-bias_mm} mm in front of the models", remedy + as_it_is


def _resized(scene: Scene, correction: Correction, evidence: str) -> Cause:
    image_id = next(iter(scene.gt))
    width, height = scene.size(image_id)
    across, down = correction.image_scale
    message = (
        f"the images are {width}x{height}, and cam_K is for {width / across:.0f}x{height / down:.0f}:"
        f" they were resized without it ({evidence})"
    )
    commands = command("repair", convention="resized") + ", and then " + command("annotate")
    remedy = "Run " + commands
    if depth_size(scene, image_id) not in (None, (width, height)):
        remedy = (
            "Restore the images; or resize the depth images too, without blending values, run " + commands
        )
    return Cause("image-size", scene.stream.camera_file, message, remedy, correction)
