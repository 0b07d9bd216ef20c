"""Compares the poses of an `Image` with its depth."""

from collections.abc import Sequence

from ..labelling.masks import Silhouette
from ..labelling.rasterizer import PosedMesh
from ..verification.depth_residuals import DepthMap
from ..verification.pose_check import DepthFit, fit_surfaces
from ..verification.rendered_surfaces import RenderedSurface, render_surfaces, surface_of
from .bop.scene import DepthFile
from .image import AbsentMesh, Image, Instance


def fit_to_depth(image: Image) -> list[DepthFit]:
    """Says for each instance whether its pose agrees with the image's depth. It needs OpenGL, and no masks.

    Args:
        image: From any dataset. To try other poses, use `Image.with_instances`.

    Returns:
        A `DepthFit` for each of `image.instances`. Without depth, or without its mesh, it is `untested`.

    Raises:
        InputError: If the depth image or a mesh is damaged.

    Example:
        >>> wrong = [fit.reason for fit in fit_to_depth(image) if fit.verdict == "wrong"]
    """
    return fit_instances(image, surfaces_of(image))


def depth_map_of(image: Image) -> DepthMap | None:
    if image.depth_m is None:
        return None
    step_m = image.depth.scale_mm / 1000 if isinstance(image.depth, DepthFile) else 0.0
    return DepthMap.of(image.depth_m, image.camera, step_m)


def surfaces_of(image: Image, silhouettes: Sequence[Silhouette] = ()) -> dict[int, RenderedSurface]:
    """The surfaces of the instances that can be tested, by their place in the image.

    `silhouettes` are those of all instances under the exact profile, if the caller has them.
    """
    depth = depth_map_of(image)
    testable = {place: one for place, one in enumerate(image.instances) if is_testable(one)}
    if depth is None or not testable:
        return {}
    posed = [PosedMesh(instance.mesh_m, instance.camera_from_model) for instance in testable.values()]
    if silhouettes and depth.stride == 1:
        pairs = zip(testable, posed, strict=True)
        return {place: surface_of(one, silhouettes[place], depth) for place, one in pairs}
    return dict(zip(testable, render_surfaces(posed, depth), strict=True))


def fit_instances(image: Image, surfaces: dict[int, RenderedSurface]) -> list[DepthFit]:
    """`fit_to_depth`, for a caller that has another use for the surfaces."""
    fits = dict(zip(surfaces, fit_surfaces(list(surfaces.values())), strict=True))
    return [fits.get(place, DepthFit()) for place in range(len(image.instances))]


def is_testable(instance: Instance) -> bool:
    return instance.is_rendered and not isinstance(instance.model, AbsentMesh)
