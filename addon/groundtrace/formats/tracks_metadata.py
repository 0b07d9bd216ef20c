"""What sample.json, the caption and the out-of-sight segments say about a clip. Every figure is computed."""

from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from ..core.camera import Camera
from ..core.messages import count
from ..core.poses import angle_between_deg
from ..datasets.dump.reader import frame_number
from ..datasets.track_sample import SCHEMA, SKY
from ..version import __version__
from .clip_tracks import ClipTracks

_REFERENCE_FRAME = 16  # trackers are queried here, once they have seen the target move
_FEWEST_QUERIES = 20  # a score over fewer points is mostly chance
_STILL = 1e-9  # a camera whose matrix changes by less has only been rounded
_MOTION_KINDS = {"static": "static", "translate": "translation", "arc": "arc", "follow": "follow"}
_UNREAL_CM = np.diag([100.0, -100.0, 100.0])


def view_names(clip: ClipTracks) -> tuple[list[str], list[str]]:
    """The sample's names, and the recipe's."""
    return [f"view{view}" for view in range(clip.views)], [view["name"] for view in clip.settings["views"]]


def out_of_sight(clip: ClipTracks) -> dict[str, list[dict[str, Any]]]:
    """For each view, the first and last frame of every stretch in which the target is not `visible`."""
    segments: dict[str, list[dict[str, Any]]] = {}
    for name, states in zip(view_names(clip)[0], clip.state.T, strict=True):
        segments[name] = []
        for is_seen, group in groupby(range(clip.times), key=(states == "visible").__getitem__):
            times = list(group)
            if not is_seen:
                reasons = sorted(set(states[times].tolist()))
                segments[name].append({"start": times[0], "end": times[-1], "states": reasons})
    return segments


def _views_with(clip: ClipTracks, state: str) -> list[str]:
    """The names of the views in which the target has this state at some time."""
    return [name for name, states in zip(view_names(clip)[0], clip.state.T, strict=True) if state in states]


def caption(clip: ClipTracks) -> str:
    target = clip.first.actors[clip.target]
    travel_m = float(np.linalg.norm(np.diff(clip.boxes.mean(axis=1), axis=0), axis=1).sum())
    verb = "falls and travels" if clip.settings["motion"] == "fall" else "travels"
    text = f"The {target.label} {verb} {travel_m:.2g} m in {clip.times / clip.settings['fps']:.3g} s"
    if target.deforming:
        text += ", changing shape as it goes"
    text += f", seen by {count(clip.views, 'camera')}."
    for state, wording in (("occluded", "hidden"), ("out_of_frustum", "out of view")):
        if views := _views_with(clip, state):
            text += f" It is {wording} for a while in {' and '.join(views)}."
    return text


def _view(clip: ClipTracks, view: int) -> dict[str, Any]:
    camera = clip.first.camera
    name = view_names(clip)[0][view]
    settings = clip.settings["views"][view]
    w2c = clip.w2c[view]
    positions = np.linalg.inv(w2c)[:, :3, 3]
    is_static = bool(np.ptp(w2c, axis=0).max() < _STILL)
    return {
        "name": name,
        "video": f"videos/{name}.mp4",
        "width": camera.width,
        "height": camera.height,
        "source_name": settings["name"],
        "role": None,
        "static": is_static,
        "hfov_deg": round(Camera.from_matrix(clip.K[view], camera.width, camera.height).fov_deg, 3),
        "motion_kind_rel_anchor": "static" if is_static else _MOTION_KINDS[settings["motion"]],
        "max_travel_m": round(float(np.linalg.norm(positions - positions[0], axis=1).max()), 4),
        "max_rotation_deg": round(max(angle_between_deg(w2c[0], later) for later in w2c), 3),
    }


def _world(clip: ClipTracks) -> dict[str, Any]:
    matrix = clip.source_from_world
    to_source = {"A": matrix[:3, :3].tolist(), "b": matrix[:3, 3].tolist(), "source_units": "m"}
    to_unreal = {"A": _UNREAL_CM.tolist(), "b": (_UNREAL_CM @ clip.origin).tolist(), "source_units": "cm"}
    unreal_note = "A @ X + b gives the recipe's world in Unreal's left-handed centimetres"
    return {
        "description": "The recipe's world, shifted to put the points' centre at frame 0 over the origin.",
        "units": "m",
        "handedness": "right",
        "up": "+z",
        "origin_in_source": to_source["b"],
        "to_source": {"note": "A @ X + b gives the dump's north, east, down", **to_source},
        "to_ue_cm": {"note": unreal_note, **to_unreal},
    }


def _statistics(clip: ClipTracks) -> dict[str, Any]:
    in_frustum = int(clip.in_frustum.sum())
    visible = int(clip.visible.sum())
    errors_m = np.concatenate(clip.residuals.visible_m)
    quantiles = [None, None]
    if visible:
        quantiles = np.quantile(errors_m, [0.5, 0.9]).astype(float).round(6).tolist()
    return {
        "n_in_frustum": in_frustum,
        "n_visible": visible,
        "visible_frac_of_in_frustum": round(visible / in_frustum, 4) if in_frustum else None,
        "in_frustum_sky_hits": clip.residuals.sky_hits,
        "n_visible_other_pixel_rule": {"rint_K_delivered": clip.residuals.visible_with_corner_K},
        "visible_abs_dz_m": dict(zip(("median", "p90"), quantiles, strict=True)),
    }


def _flags(clip: ClipTracks, reference: int, queries: int) -> dict[str, tuple[bool, str]]:
    seen = clip.state == "visible"
    return {
        "target_not_visible_in_view_at_ref_frame": (
            not (seen[reference] & clip.visible[reference].any(axis=0)).all(),
            f"at frame {reference}, some view has a state other than visible, or no visible point",
        ),
        "target_invisible_all_views_some_frames": (
            not seen.any(axis=1).all(),
            "in some frame, no view has the state visible",
        ),
        "caption_mentions_leaving_view": (
            "out of view" in caption(clip),
            "the caption says that the target is out of view",
        ),
        "few_default_queries_at_ref_frame": (
            queries < _FEWEST_QUERIES,
            f"at frame {reference}, fewer than {_FEWEST_QUERIES} points are visible in any view",
        ),
    }


def describe(clip: ClipTracks, name: str) -> dict[str, Any]:
    """The content of sample.json, but for the checksums."""
    capture = clip.dump.capture
    views = [_view(clip, view) for view in range(clip.views)]
    statistics = _statistics(clip)
    reference = min(_REFERENCE_FRAME, clip.times - 1)
    size = {key: views[0][key] for key in ("width", "height")}
    ends = clip.frame_id(0, 0), clip.frame_id(clip.views - 1, clip.times - 1)
    queries = int(clip.visible[reference].any(axis=1).sum())
    flags = _flags(clip, reference, queries)
    return {
        "schema": SCHEMA,
        "uid": f"{capture.recipe}/{name}",
        "subset": capture.recipe,
        "id": name,
        "source": {
            "generator": f"groundtrace {__version__}",
            "config_sha256": capture.config_sha256,
            "seed": capture.seed,
            "scene": clip.scene,
        },
        "n_views": clip.views,
        "n_frames": clip.times,
        "fps": clip.settings["fps"],
        "duration_s": round(clip.times / clip.settings["fps"], 4),
        "views": views,
        "world": _world(clip),
        "files": {
            "cameras": "cameras.npz",
            "tracks3d": "tracks3d.npz",
            "captions": "captions.json",
            "depth": "depth/depth.zip",
            "labels": {"target": "labels/target.npz", "oos_segments": "labels/oos_segments.json"},
        },
        "tracks": {
            "n_points": clip.xyz.shape[1],
            "groups": ["target"],
            "default_report_group": "target",
            "visible_outside_frustum_dropped": int((clip.visible & ~clip.in_frustum).sum()),
            "visibility_rule": str(clip.rule),
            "accuracy": "Each point keeps its place in a triangle as Blender evaluated it, in float32.",
            "depth_test": {
                "pixel": "rint",
                "K": "cameras.npz K",
                **asdict(clip.rule),
                "grid": list(size.values()),
                "invalid_values": [SKY],
            },
            "stats": statistics,
            "part_note": "A component is one mesh object of the model; a part is one of its materials.",
            "extras": {
                "component": "(N,) index into component_names and component_mesh_names",
                "point_skinned": "(N,) whether bones bend the point's component",
                "face": "(N,) the point's triangle in the dump's surface.npz",
                "barycentric": "(N, 3) its weights in that triangle",
            },
        },
        "depth": {
            "file": "depth/depth.zip",
            "member": "{source_view}/frame_{t:04d}.png",
            "view_member_names": view_names(clip)[1],
            "dtype": "uint16",
            "unit_scale": clip.unit_scale,
            "invalid_values": [SKY],
            "valid_max_m": round((SKY - 1) * clip.unit_scale, 6),
            **size,
            "kind": "rendered",
            "planar_z": True,
        },
        "caption": caption(clip),
        "attributes": {
            "category": clip.first.actors[clip.target].label,
            "kind": clip.settings["kind"],
            "motion": clip.settings["motion"],
            "caption_generated": True,
            "camera_motion_kinds": [view["motion_kind_rel_anchor"] for view in views],
            "all_cameras_moving": not any(view["static"] for view in views),
            "rotation_only_views": [v["name"] for v in views if not v["static"] and not v["max_travel_m"]],
            "oos_departed_views": _views_with(clip, "out_of_frustum"),
            "n_frames_target_invisible_all_views": int((clip.state != "visible").all(axis=1).sum()),
            "ref_frame": reference,
            "n_default_queries_at_ref_frame": queries,
            "visible_frac_of_in_frustum": statistics["visible_frac_of_in_frustum"],
            "source_frame_range": [frame_number(frame_id) for frame_id in ends],
            "flag_rules": {flag: rule for flag, (_, rule) in flags.items()},
        },
        "flags": [flag for flag, (is_raised, _) in flags.items() if is_raised],
    }
