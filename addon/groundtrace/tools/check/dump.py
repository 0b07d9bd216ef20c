"""Checks a dump: its hashes, its manifests, and that what it records is what its pixels show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.mask import Mask
from ...core.poses import Ints
from ...datasets.dataset import sampled_image_px
from ...datasets.dump.dataset import frame_image, selected_scenes, selected_sensors
from ...datasets.dump.reader import Dump, stored_hash
from ...datasets.dump.records import (
    CAPTURE,
    CHANNELS,
    INDEX,
    MANIFEST,
    SEG,
    Frame,
    IndexLine,
    Manifest,
    frame_name,
    self_hash,
)
from ...datasets.dump.saved_poses import PACK_FILE
from ...datasets.image import Image, posed_meshes, render_masks
from ...datasets.options import Selection
from ...datasets.provenance import RECORD_NAME
from ...io.files import LOG_FOLDER, is_os_metadata, list_names
from ...jobs.pool import Workers, open_pool
from ...jobs.progress import Progress, ProgressCounter
from ...labelling.masks import split_identity
from ...labelling.options import MaskOptions
from ...labelling.rasterizer import PosedMesh
from ...verification.outline_check import most_uncovered_px, strays_from_pose
from ...verification.raycast_depth_check import explains_depth
from ...verification.tolerances import STRAY_PX
from ..findings import CheckResult, Finding, finding
from .bop import from_error, relative

_SPREAD_PIXELS = 12  # of an actor, whose depth is compared with its mesh, besides the outermost ones
_SAME_POSITION_M = 1e-6  # `pos` repeats the pose's translation, and a tool may have rounded either


@dataclass
class _FrameFacts:
    findings: list[Finding] = field(default_factory=list)
    line: IndexLine | None = None
    actors: int = 0
    files: dict[str, str] = field(default_factory=CHANNELS.copy)
    """As `Frame.files`, or the usual ones if the frame cannot be read."""
    shared_files: dict[str, str] = field(default_factory=dict)
    states: Counter[str] = field(default_factory=Counter)
    surfaces: Counter[str] = field(default_factory=Counter)


def check_dump(
    dump: Dump, selection: Selection, deep: bool, workers: Workers, progress: Progress
) -> CheckResult:
    """Checks the capture, the index and each frame. Frames that are not selected are skipped."""
    result = CheckResult(list(_capture_findings(dump)))
    frame_ids = dump.frame_ids()
    scenes = selection.scenes
    sensors = selection.sensors if dump.capture.rig else ()
    on_disk = set(frame_ids)
    if scenes or sensors:
        selected = selected_sensors(dump, selected_scenes(dump, scenes), sensors)
        frame_ids = [frame_id for frames in selected.values() for frame_id in frames]
    has_models = not result.findings
    try:
        lines = list(dump.index())
    except InputError as error:
        result.findings.append(from_error(error, dump.root))
        lines = None
    indexed = {line.frame: line for line in lines or ()}
    totals = _FrameFacts()
    listed = {relative(dump.frame_file(frame_id), dump.root) for frame_id in frame_ids}
    if lines is not None and len(indexed) < len(lines):
        result.findings.append(finding("index-mismatch", INDEX, "a frame is listed twice"))

    counter = ProgressCounter(progress, "Checking frames", len(frame_ids))
    with open_pool(workers, len(frame_ids), image_px=sampled_image_px(dump.root)) as pool:
        tasks = [(dump, frame_id, has_models, deep) for frame_id in frame_ids]
        for frame_id, facts in zip(frame_ids, pool.map(_check_frame, tasks), strict=True):
            listed.update(relative(dump.place(frame_id, *file), dump.root) for file in facts.files.items())
            result.add(CheckResult(facts.findings, 1, facts.actors))
            if lines is not None and facts.line and indexed.get(frame_id) != facts.line:
                problem = "differs from the frame's own files" if frame_id in indexed else "is not listed"
                result.findings.append(finding("index-mismatch", INDEX, f"{frame_id} {problem}"))
            totals.shared_files |= facts.shared_files
            totals.states.update(facts.states)
            totals.surfaces.update(facts.surfaces)
            counter.step()

    capture = dump.capture
    per_scene = capture.frames_per_scene or 0
    numbers = [int(scene) for scene in scenes] or range(capture.scenes)
    planned = {frame_name(scene * per_scene + index) for scene in numbers for index in range(per_scene)}
    planned |= {line.frame for line in indexed.values() if not scenes or line.scene in numbers}
    for frame_id in sorted(planned - on_disk):
        path = relative(dump.frame_file(frame_id), dump.root)
        result.findings.append(finding("missing-frame", path, "the frame is missing"))
    result.findings += _changed(dump, totals.shared_files)
    if not scenes and not sensors:
        result.findings += _extra_files(dump, listed | totals.shared_files.keys())
    if totals.states:
        states = ", ".join(f"{count} {state}" for state, count in totals.states.most_common())
        surfaces = ", ".join(f"{name} ({count})" for name, count in totals.surfaces.most_common(8))
        within_mm = 1000 * capture.resting_clearance_m
        message = f"{states}, within {within_mm:g} mm; resting on {surfaces or 'nothing'}"
        result.findings.append(finding("ground-summary", ".", message))
    return result


def _changed(dump: Dump, hashes: dict[str, str]) -> Iterator[Finding]:
    return (_not_as_written(path, dump) for path in dump.changed_shared_files(hashes))


def _not_as_written(path: Path, dump: Dump) -> Finding:
    if path.exists():
        return finding("changed-file", relative(path, dump.root), "it does not match its hash")
    return finding("missing-file", relative(path, dump.root), "the file is missing")


def _capture_findings(dump: Dump) -> Iterator[Finding]:
    if not dump.capture_is_intact():
        yield finding("changed-file", CAPTURE, "it, or the configuration in it, does not match its hash")
    for model in dump.capture.models:
        yield from _changed(dump, model.files_sha256)


def _extra_files(dump: Dump, of_frames: set[str]) -> Iterator[Finding]:
    of_models = (name for model in dump.capture.models for name in model.files_sha256)
    known = {CAPTURE, INDEX, *of_frames, *of_models}
    skipped = (LOG_FOLDER, RECORD_NAME, PACK_FILE) if dump.is_pack else ()
    for top in (dump.root / name for name in list_names(dump.root) if name not in skipped):
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            name = path.relative_to(dump.root).as_posix()
            if name not in known and not is_os_metadata(path.name) and not path.is_dir():
                yield finding("extra-file", name, "the dump does not list it")


def _check_frame(task: tuple[Dump, str, bool, bool]) -> _FrameFacts:
    dump, frame_id, has_models, deep = task
    dump = dump.remembering()
    facts = _FrameFacts()
    path = dump.frame_file(frame_id)
    try:
        frame = dump.frame(frame_id)
        is_foreign = frame.id != frame_id or frame.config_sha256 != dump.capture.config_sha256
        frame.id = frame_id  # its files are beside it, whatever it calls itself
        changed = dump.changed_files(frame)
        if frame.sha256 != self_hash(dump.read_json(path)):  # then its hashes prove nothing against its files
            changed = [path, *(file for file in changed if stored_hash(file, dump.read_json) is None)]
        facts.findings += [_not_as_written(file, dump) for file in changed]
        facts.actors = len(frame.actors)
        facts.files = frame.files
        facts.shared_files = frame.scene_files_sha256
        if is_foreign:
            message = "it belongs to another frame or capture"
            facts.findings.append(finding("changed-file", relative(path, dump.root), message))
        if all(file.exists() for file in changed):
            manifest = dump.manifest(frame)
            facts.line = None if changed else IndexLine.of(frame, manifest)
            facts.findings += _manifest_findings(dump, frame, manifest)
            facts.findings += _pose_findings(dump, frame, has_models, deep)
            if frame.index == 0:  # the views of a scene share their actors
                _count_ground(dump, frame, manifest, facts)
    except InputError as error:
        if all(found.path != relative(error.where, dump.root) for found in facts.findings):
            facts.findings.append(from_error(error, dump.root))
    return facts


def _manifest_findings(dump: Dump, frame: Frame, manifest: Manifest) -> Iterator[Finding]:
    accepted = {c.id: c for c in manifest.candidates if c.status == "accepted"}
    reasons = Counter(c.reason for c in manifest.candidates if c.status == "refused")
    requests = {candidate.request for candidate in manifest.candidates}
    actors = {candidate.id: candidate.actor for candidate in accepted.values()}
    decided = manifest.accepted + manifest.refused
    rules = {
        "the candidates do not add up": manifest.planned == len(manifest.candidates) == decided,
        "the accepted candidates do not add up": manifest.accepted == len(accepted) <= manifest.requested,
        "a request has no candidate": manifest.requested == len(requests),
        "the refusals do not add up": dict(reasons) == manifest.refusals and None not in reasons,
        "the accepted candidates are not the frame's actors": actors
        == {a.spawn: a.name for a in frame.actors},
    }
    for problem, holds in rules.items():
        if not holds:
            yield finding("manifest-mismatch", relative(dump.file(frame, MANIFEST), dump.root), problem)


def _pose_findings(dump: Dump, frame: Frame, has_models: bool, deep: bool) -> Iterator[Finding]:
    """Compares each actor's posed mesh with its pixels and their depth."""
    identity = dump.identity(frame)
    depth_m = dump.depth_m(frame)
    if unknown := np.count_nonzero(identity < 0):
        message = f"{unknown} pixels have a colour that no actor has"
        yield finding("unknown-color", relative(dump.file(frame, SEG), dump.root), message)
    if not has_models or not frame.actors:
        return
    image = frame_image(dump, frame)
    posed = posed_meshes(image)
    visible = split_identity(identity, len(frame.actors))
    samples = [_sample_pixels(mask) for mask in visible]
    owners = np.repeat(np.arange(len(samples)), [len(pixels) for pixels in samples])
    pixels = np.concatenate(samples)
    fits = explains_depth(posed, image.camera, pixels.astype(float), depth_m[*pixels.T[::-1]], owners)
    wrong_rays = np.bincount(owners[~fits], minlength=len(samples))
    is_misplaced = wrong_rays > 1  # one ray may slip between two triangles
    if deep:
        is_misplaced[_strays(image, posed, visible)] = True

    positions = np.array([actor.pos for actor in frame.actors])
    translations = np.array([actor.world_from_model for actor in frame.actors])[:, :3, 3]
    is_at_pos = np.isclose(positions, translations, atol=_SAME_POSITION_M).all(axis=1)
    path = relative(dump.frame_file(frame.id), dump.root)
    for index in np.flatnonzero(is_misplaced | ~is_at_pos).tolist():
        problem = "its pos is not that of its pose"
        if is_misplaced[index]:
            problem = "its posed mesh is not where its pixels and their depth are"
            problem += f" ({wrong_rays[index]} of {len(samples[index])} rays)"
        yield finding("pose-mismatch", path, f"{frame.actors[index].name}: {problem}", None, index)


def _strays(image: Image, posed: list[PosedMesh], visible: list[Mask]) -> list[int]:
    """The labelled actors with pixels beside their posed mesh. Only doubtful ones are rasterized."""
    doubtful = [
        k
        for k, instance in enumerate(image.instances)
        if instance.class_id is not None and most_uncovered_px(posed[k], image.camera, visible[k]) >= STRAY_PX
    ]
    if not doubtful:
        return []
    masks = render_masks(image.with_instances(image.instances[k] for k in doubtful), MaskOptions())
    return [k for k, own in zip(doubtful, masks, strict=True) if strays_from_pose(own)]


def _sample_pixels(mask: Mask) -> Ints:
    """The outermost pixels in eight directions, which show a sideways error, and a spread of the others."""
    if not mask.count:
        return np.empty((0, 2), dtype=int)
    rows, columns = np.divmod(np.flatnonzero(mask.pixels), mask.pixels.shape[1])
    reach = np.array([columns, rows, columns + rows, columns - rows])
    spread = np.arange(_SPREAD_PIXELS) * (mask.count - 1) // (_SPREAD_PIXELS - 1)
    chosen = sorted({*reach.argmin(axis=1).tolist(), *reach.argmax(axis=1).tolist(), *spread.tolist()})
    return np.array([columns[chosen] + mask.box.x0, rows[chosen] + mask.box.y0]).T


def _count_ground(dump: Dump, frame: Frame, manifest: Manifest, facts: _FrameFacts) -> None:
    """Tallies what the actors rest on, and reports those that should rest and do not."""
    placements = {candidate.id: candidate.placement for candidate in manifest.candidates}
    names = {actor.name for actor in frame.actors}
    path = relative(dump.frame_file(frame.id), dump.root)
    loose = 0
    for index, actor in enumerate(frame.actors):
        ground = actor.ground
        state = ground.state(dump.capture.resting_clearance_m)
        facts.states[state] += 1
        if state == "resting":
            facts.surfaces["other actors" if ground.surface in names else str(ground.surface)] += 1
        elif placements.get(actor.spawn) not in ("free", "path", "fall"):
            loose += 1
            where = "has nothing beneath it"
            if ground.clearance_m is not None:
                where = f"is {state}, {1000 * ground.clearance_m:.1f} mm over {ground.surface}"
            facts.findings.append(finding("not-resting", path, f"{actor.name} {where}", None, index))
    if loose > dump.capture.qa.get("max_floating_fraction", 1) * len(frame.actors):
        message = f"{loose} of {len(frame.actors)} actors do not rest on anything"
        facts.findings.append(finding("too-many-floating", path, message))
