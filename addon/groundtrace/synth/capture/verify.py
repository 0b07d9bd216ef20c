"""Tests the models and poses that were read against what Cycles rendered, and takes the masks from that.

A frame whose own depth agrees with the rasterized models costs nothing more. Any other is rendered again,
with one sample through each pixel's centre, and Cycles' object index decides.
"""

from collections.abc import Sequence
from dataclasses import replace

import bpy
import numpy as np

from ...core.errors import InputError
from ...core.poses import Floats, transform
from ...core.render_passes import SCENERY, RenderPasses
from ...jobs.pool import Pool
from ...verification.render_verification import DepthAgreement, PassAgreement
from ..blender.temporary_settings import pictured_layer
from .depsgraph.frames import CapturedFrame
from .depsgraph.materials import Effect
from .mesh_cache import MeshCache, compare_with_depth, compare_with_passes
from .render_passes import pass_renderer
from .targets import Target, warn

_SPOILS_DEPTH = Effect.BLUR | Effect.VOLUME
_BEYOND_THE_MESH = Effect.DISPLACEMENT | Effect.STRANDS
# An occluder must be found this near to where the depth puts it, as a share of its distance.
_OCCLUDER_REACH = 1e-3

# Two renders of one ray differ by rounding alone. Noise leaves far fewer pixels than this share so close.
_ROUNDING = 1e-5
_EXACT_FROM_SHARE = 0.2
# In exact depth, a surface that is off by this share of its distance has moved.
_MOVED = 2e-4
# Noise and anti-aliasing mix in the depth of neighbours, which may differ by this many pixel widths.
_NEIGHBOUR_PX = 2
# The share of a silhouette that may be off: in exact depth next to none, and in noisy depth its outliers.
_OFF_SHARE_IF_EXACT = 0.01
_OFF_SHARE_IF_NOISY = 0.25
_OFF_PX_IF_EXACT = 2
_LEFT_BEHIND_PX = 16  # so many pixels that the scene no longer accounts for are an object
_LEAVES_GAPS = Effect.VOLUME | Effect.SEE_THROUGH | Effect.HOLDOUT
_WORDS = {
    Effect.BLUR: "depth of field or motion blur",
    Effect.VOLUME: "a volume",
    Effect.SEE_THROUGH: "a transparent material",
    Effect.HOLDOUT: "a holdout",
}


class Verifier:
    """Verifies the frames of one scene. `pool` rasterizes, as OpenGL is not safe inside Blender."""

    def __init__(
        self, targets: Sequence[Target], frames: Sequence[CapturedFrame], meshes: MeshCache, pool: Pool
    ) -> None:
        self._targets = targets
        self._frames = frames
        self._pool = pool
        self._images = [frame.image(meshes) for frame in frames]

    def against_own_render(self) -> list[CapturedFrame]:
        """Renders each frame's depth and identity.

        Raises:
            InputError: The render shows a target where its model is not.
        """
        return self._render(range(len(self._frames)))

    def against_depth(self, depths_m: Sequence[Floats], delta_m: float) -> list[CapturedFrame]:
        """Uses the depth of the user's render, which has `inf` for the sky and 0 for no measurement.

        Raises:
            InputError: As `against_own_render`; or that depth is not of this scene, even to within `delta_m`.
        """
        plain = [place for place, frame in enumerate(self._frames) if _is_plain(frame)]
        agreements = self._pool.map(compare_with_depth, ((self._images[k], depths_m[k]) for k in plain))
        verified: dict[int, CapturedFrame] = {}
        scene = bpy.context.scene
        shown_frame = scene.frame_current
        try:
            for place, agreement in zip(plain, agreements, strict=True):
                if _confirms_models(agreement, self._frames[place]):
                    verified[place] = replace(
                        self._frames[place], masks=agreement.masks, depth_m=depths_m[place]
                    )
        finally:
            scene.frame_set(shown_frame)

        # A target that no frame shows may have been moved away. Only a render tests the rest of the depth.
        masks_by_target = zip(*(frame.masks for frame in verified.values()), strict=True)
        if not all(any(instance.visible.count for instance in masks) for masks in masks_by_target):
            verified.clear()
        doubtful = [place for place in range(len(self._frames)) if place not in verified]
        depth_check = ScriptDepthCheck([target.name for target in self._targets], delta_m)
        for place, own in zip(doubtful, self._render(doubtful), strict=True):
            depth_m, is_exact = depth_check.choose(own, depths_m[place])
            verified[place] = replace(own, depth_m=depth_m, is_depth_exact=is_exact)
        depth_check.warn()
        return [verified[place] for place in range(len(self._frames))]

    def _render(self, places: Sequence[int]) -> list[CapturedFrame]:
        if not places:
            return []
        with pass_renderer(self._frames) as renderer:
            rendered = [renderer.render(self._frames[place].number) for place in places]
        images = [self._images[place] for place in places]
        agreements = list(self._pool.map(compare_with_passes, zip(images, rendered, strict=True)))
        for place, passes, agreement in zip(places, rendered, agreements, strict=True):
            self._require_models_to_fit(self._frames[place], passes, agreement)
        if names := sorted({self._targets[k].name for one in agreements for k in one.missing_px}):
            warn(
                f"The render sees past a part of {', '.join(names)}, as it does past a transparent material"
                " or the camera's clipping planes. The visible masks follow the render."
            )
        return [
            replace(self._frames[place], masks=agreement.masks, depth_m=passes.depth_m)
            for place, agreement, passes in zip(places, agreements, rendered, strict=True)
        ]

    def _require_models_to_fit(
        self, frame: CapturedFrame, passes: RenderPasses, agreement: PassAgreement
    ) -> None:
        for index, posed in enumerate(frame.targets):
            wrong_px = agreement.misplaced_px.get(index, 0)
            if Effect.DISPLACEMENT in posed.effects:
                wrong_px += agreement.missing_px.get(index, 0)
            name = self._targets[index].name
            if wrong_px:
                cause = f"in frame {frame.number}, {wrong_px} of its pixels do not lie on its mesh"
                raise InputError(name, cause, _remedy_for(posed.effects))
            is_shared = any(index + 1 in identities for identities in passes.shared.values())
            if is_shared and (posed.effects & _BEYOND_THE_MESH or index in agreement.missing_px):
                cause = (
                    f"in frame {frame.number} the render does not show its mesh whole,"
                    " so it cannot be told from other instances of the same object"
                )
                raise InputError(name, cause, "Make its instances real objects")


def warn_if_nothing_is_seen(frames: Sequence[CapturedFrame]) -> None:
    masks = [instance for frame in frames for instance in frame.masks]
    if masks and not any(instance.visible.count for instance in masks):
        warn(f"No target has a visible pixel in any of these {len(frames)} frames.")


def _is_plain(frame: CapturedFrame) -> bool:
    """Whether nothing is known to come between the targets' meshes and the frame's depth."""
    is_reshaped = any(posed.effects & _BEYOND_THE_MESH for posed in frame.targets)
    return not is_reshaped and not frame.effects & _SPOILS_DEPTH


def _confirms_models(agreement: DepthAgreement, frame: CapturedFrame) -> bool:
    """Whether the depth fits the models, and there is scenery wherever it says that something hides it.

    Without that second test, a target that the render shows nearer than its model would count as hidden.
    """
    if agreement.is_doubtful:
        return False
    if not len(agreement.occluders_m):
        return True
    scene = bpy.context.scene
    scene.frame_set(frame.number)
    graph = bpy.context.evaluated_depsgraph_get()
    eye = frame.world_from_camera[:3, 3]
    for point in transform(frame.world_from_camera, agreement.occluders_m):
        step = _OCCLUDER_REACH * (point - eye)
        reach = float(np.linalg.norm(step))
        is_hit, *_, obj, _ = scene.ray_cast(graph, point - step, step / reach, distance=2 * reach)
        if not is_hit or frame.identities.get(obj.original) != {SCENERY}:
            return False
    return True


def _remedy_for(effects: Effect) -> str:
    if Effect.DISPLACEMENT in effects:
        return "Its material displaces the surface: set that to Bump Only, or use a Displace modifier"
    if Effect.STRANDS in effects:
        return "It has hair or points, which are not in its model: convert them to a mesh, or remove them"
    return "Something reshapes it in each render, as adaptive subdivision does: apply it to the mesh"


class ScriptDepthCheck:
    """Decides, frame by frame, which depth is stored, and collects what the user is to be told of that."""

    def __init__(self, names: Sequence[str], delta_m: float) -> None:
        self._names = names
        self._delta_m = delta_m
        # Anti-aliased depth is made from the mist pass. It is exact on flat walls, and never at edges.
        self._may_be_anti_aliased = pictured_layer().use_pass_mist
        self._spoilt_by = Effect.NONE
        self._deviations_m: list[float] = []

    def choose(self, frame: CapturedFrame, given_m: Floats) -> tuple[Floats, bool]:
        """The depth to store, and whether it is exact. Noise that was added on purpose is kept.

        Raises:
            InputError: The given depth shows something else where a target lies.
        """
        exact_m = frame.depth_m
        if Effect.BLUR in frame.effects:
            self._spoilt_by |= Effect.BLUR
            return exact_m, True
        both = np.isfinite(exact_m) & np.isfinite(given_m) & (given_m > 0)
        deviation_m = np.abs(given_m[both] - exact_m[both])
        is_same = deviation_m <= _ROUNDING * exact_m[both]
        is_exact = np.count_nonzero(is_same) >= _EXACT_FROM_SHARE * len(is_same)
        if self._may_be_anti_aliased:
            is_exact = bool(is_same.all())
        for name, instance in zip(self._names, frame.masks, strict=True):
            here = instance.full.box.within(frame.camera.image)
            pixels = instance.full.pixels
            outline_px = 2 * sum(pixels.shape)
            off_px = self._count_off(frame, exact_m[here][pixels], given_m[here][pixels], is_exact)
            allowed_px = outline_px + _OFF_SHARE_IF_NOISY * instance.full.count
            # A ray that scattered may report any surface.
            if is_exact and Effect.VOLUME not in frame.effects:
                allowed_px = _OFF_PX_IF_EXACT + _OFF_SHARE_IF_EXACT * instance.full.count
            if off_px > allowed_px:
                raise InputError(
                    name,
                    f"in frame {frame.number}, the depth that was passed shows something else"
                    f" at {off_px} of its {instance.full.count} pixels",
                    "Change nothing in the scene between rendering and writing, and pass depth, not distance."
                    " If you added noise to it, raise delta",
                )
        if not is_exact:
            self._deviations_m.append(float(np.median(deviation_m)))
            return given_m, False
        self._require_no_target_to_have_left(frame, given_m)
        gaps = frame.effects & _LEAVES_GAPS
        if gaps and not np.allclose(given_m, exact_m, rtol=_ROUNDING):
            self._spoilt_by |= gaps
            return exact_m, True
        return given_m, True

    def _require_no_target_to_have_left(self, frame: CapturedFrame, given_m: Floats) -> None:
        """Refuses exact depth that shows an object which is no longer there, if some target is not seen."""
        unseen = [name for name, one in zip(self._names, frame.masks, strict=True) if not one.visible.count]
        if not unseen or frame.effects & (Effect.VOLUME | Effect.HOLDOUT):
            return
        farthest_m = given_m.max(initial=0, where=np.isfinite(given_m))  # where a script may have clipped it
        is_nearer = (given_m > 0) & (given_m < np.minimum(frame.depth_m * (1 - _MOVED), farthest_m))
        if (left_px := np.count_nonzero(is_nearer)) >= _LEFT_BEHIND_PX:
            raise InputError(
                " or ".join(unseen),
                f"in frame {frame.number}, the depth that was passed shows something at {left_px} pixels"
                " that is no longer there, and this target is now out of sight",
                "Change nothing in the scene between rendering and writing",
            )

    def _count_off(self, frame: CapturedFrame, exact_m: Floats, given_m: Floats, is_exact: bool) -> int:
        effects = frame.effects
        margin_m = 0.0 if is_exact else self._delta_m
        margin_share = _MOVED if is_exact else _NEIGHBOUR_PX / frame.camera.fx
        is_nearer = (given_m > 0) & (given_m < exact_m * (1 - margin_share) - margin_m)
        is_farther = given_m > exact_m * (1 + margin_share) + margin_m
        if Effect.SEE_THROUGH in effects:
            # A ray that ends on a holdout reports the last clear surface that it passed.
            return 0 if Effect.HOLDOUT in effects else int(np.count_nonzero(is_nearer))
        if effects & _LEAVES_GAPS:
            is_farther &= np.isfinite(given_m)
        return int(np.count_nonzero(is_nearer | is_farther))

    def warn(self) -> None:
        if self._spoilt_by:
            causes = " and ".join(words for effect, words in _WORDS.items() if effect in self._spoilt_by)
            warn(
                f"The scene has {causes}, which spoils the depth that was passed."
                " Depth and masks come from a one-sample render of the scene as it is now."
            )
        if self._deviations_m:
            warn(
                f"The depth that was passed is about {1000 * np.median(self._deviations_m):.2g} mm off the"
                " scene's, as noisy or anti-aliased depth is. It is stored as passed, and the masks come from"
                " a one-sample render of the scene as it is now."
            )
