"""Checks a track sample: its checksums, its shapes, and its visibility against the stated rule."""

import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ...datasets.dump.reader import stored_hash
from ...datasets.track_sample import SAMPLE_FILE, Rule, TrackSample, project
from ...io.files import file_sha256, is_os_metadata
from ..findings import CheckResult, Finding, finding

_TRACKS_FILE = "tracks3d.npz"


def find_samples(path: Path) -> list[Path]:
    """The sample that `path` is, or those that it holds."""
    return [file.parent for file in [*path.glob(SAMPLE_FILE), *sorted(path.glob(f"clip_*/{SAMPLE_FILE}"))]]


def check_sample(root: Path) -> CheckResult:
    """Checks the files against their checksums and, if those hold, what the files say."""
    sample = TrackSample(root)
    result = CheckResult()
    try:
        result.findings += _files(sample)
        if result.ok:
            result.findings += _contents(sample)
            result.images = sample.meta["n_frames"] * sample.meta["n_views"]
            result.instances = sample.meta["tracks"]["n_points"]
    except (KeyError, IndexError, TypeError, ValueError, OSError, zipfile.BadZipFile) as error:
        result.findings.append(_mismatch(SAMPLE_FILE, f"it does not describe the sample's files ({error!r})"))
    return result


def _mismatch(file: str, message: str, time: int | None = None) -> Finding:
    return finding("track-mismatch", file, message, time)


def _files(sample: TrackSample) -> Iterator[Finding]:
    listed = sample.meta["files_sha256"]
    files = (path for path in sample.root.rglob("*") if path.is_file() and not is_os_metadata(path.name))
    present = {path.relative_to(sample.root).as_posix() for path in files}
    for name in sorted((present | listed.keys()) - {SAMPLE_FILE}):
        if name not in listed:
            yield finding("extra-file", name, "the sample does not list it")
        elif name not in present:
            yield finding("missing-file", name, "the file is missing")
        # Stored samples may have hashed their JSON by content, as a dump does.
        elif file_sha256(sample.root / name) != listed[name] != stored_hash(sample.root / name):
            yield finding("changed-file", name, "it does not match its checksum")


def _contents(sample: TrackSample) -> Iterator[Finding]:
    meta = sample.meta
    tracks = sample.tracks
    times = meta["n_frames"]
    points = meta["tracks"]["n_points"]
    views = meta["n_views"]
    shapes = tracks["xyz"].shape, tracks["visible"].shape, sample.cameras["w2c"].shape
    if shapes != ((times, points, 3), (times, points, views), (views, times, 4, 4)):
        yield _mismatch(_TRACKS_FILE, "the arrays do not have the shapes that sample.json gives")
        return
    visible_outside = tracks["visible"] & ~tracks["in_frustum"]
    invalid_inside = tracks["in_frustum"] & ~tracks["valid"][..., None]
    if visible_outside.any() or invalid_inside.any():
        yield _mismatch(_TRACKS_FILE, "a point is visible but not in the frustum, or in it but not valid")
    if any(meta["tracks"]["stats"][f"n_{key}"] != tracks[key].sum() for key in ("visible", "in_frustum")):
        yield _mismatch(SAMPLE_FILE, "its statistics are not those of the tracks")
    for view, about in enumerate(meta["views"]):
        yield from _visibility(sample, view)
        video = about["video"]
        if find_spec("av") is None:
            yield finding("missing-optional", video, "it was not decoded, as the package av is not installed")
        elif [frame.shape for frame in sample.frames(view)] != [(about["height"], about["width"], 3)] * times:
            yield _mismatch(video, f"it does not have {times} frames of {about['width']}x{about['height']}")


def _visibility(sample: TrackSample, view: int) -> Iterator[Finding]:
    """Applies the stated rule to one view's stored depth, and compares the stored flags with the result."""
    rule = Rule.of(sample.meta["tracks"]["depth_test"])
    tracks = sample.tracks
    for time, depth in enumerate(sample.stored_depths(view)):
        pixels, z = project(tracks["xyz"][time], sample.cameras["w2c"][view, time], sample.cameras["K"][view])
        in_frustum, visible = rule.apply(pixels, z, depth, sample.meta["depth"]["unit_scale"])
        wrong = in_frustum != tracks["in_frustum"][time, :, view]
        wrong |= visible != tracks["visible"][time, :, view]
        if wrong.any():
            name = sample.meta["views"][view]["name"]
            yield _mismatch(_TRACKS_FILE, f"{wrong.sum()} points in {name} break the visibility rule", time)
