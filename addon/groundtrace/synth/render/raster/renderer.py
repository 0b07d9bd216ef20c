"""Deferred shading of one view.

1. The geometry pass stores each pixel's depth, identity, normal and material.
2. A light probe gives the light from all around, and each lamp gets a shadow map.
3. Ambient occlusion and soft shadows are sampled on a coarser grid, and blurred.
4. The lighting pass shades each pixel once, however many triangles fell on it.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import cache, partial, reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from ....core.camera import Box, Camera
from ....core.frustum import NEAR_M
from ....core.poses import Bools, Floats, pose, transform
from ....labelling.gl_context import gl_functions, open_context
from ....labelling.rasterizer import is_software
from ...scene.scene import Scene, View, World
from ..renderer import Rendering
from .environment import PROBE_CAMERA, PROBE_FACES, prefiltered, probe_directions, sky_radiance
from .geometry import GeometryPasses, Objects
from .gl import (
    DEPTH32F,
    DEPTH32F_STENCIL8,
    R32UI,
    RG32UI,
    RGBA8,
    RGBA32F,
    RGBA32UI,
    Framebuffer,
    Program,
    Texture,
    Triangles,
)
from .lamps import LAMPS_A_PASS, Lamp, ShadowView, ray_uniform
from .silhouettes import SilhouetteStencil

_OCCLUSION_GRID_PX = 512  # at most, along the image's longer side
_OCCLUSION_RADIUS = 0.12  # of that side
_SHADOW_MAP_SHARE = 0.9  # of that side
_SHADOW_MAP_PX = (256, 1536)
_SURVEY_POINTS = 48  # along that side, for finding where the scene is
_SHADOWED_DISTANCE = 4  # in medians of the depth. Shadow maps that reach the horizon would be too coarse.
_PROBE_LIFT = 0.15  # from the middle of the view towards the camera
_SAME_AXES = np.eye(3)


class RasterRenderer:
    """A `Renderer` with an OpenGL context of its own. It belongs to the thread that made it."""

    def __init__(self) -> None:
        self._platform = open_context()
        GL = self._gl = gl_functions()
        self.name = ctypes.string_at(GL.glGetString(GL.GL_RENDERER)).decode()
        self._geometry = GeometryPasses(GL, is_software(self.name))
        self._screen_program = cache(partial(Program, GL, "screen.vert"))
        self._screen = Triangles(GL, [np.array([[-1, -1], [3, -1], [-1, 3]])], np.array([[0, 1, 2]]))

        self._surfaces = Framebuffer(GL, identity=R32UI, surface=RGBA32UI, depth=DEPTH32F_STENCIL8)
        self._light = Framebuffer(GL, light=RGBA32F)
        self._probe_surfaces = Framebuffer(GL, identity=R32UI, surface=RGBA32UI, depth=DEPTH32F)
        self._probe_light = Framebuffer(GL, light=RGBA32F)
        self._labels = Framebuffer(GL, identity=R32UI, depth=DEPTH32F_STENCIL8)
        self._shadow_maps = [Framebuffer(GL, depth=DEPTH32F) for _ in range(LAMPS_A_PASS)]
        self._noisy_occlusion = Framebuffer(GL, noisy=RG32UI)
        self._occlusion = Framebuffer(GL, occlusion=RG32UI)
        self._environment = Texture(GL, RGBA8)
        self._environment.set_filters(GL.GL_LINEAR, GL.GL_LINEAR)

    def render(self, scene: Scene, view: View, *, supersample: bool = False, run: str = "") -> Rendering:
        """Draws one view.

        Args:
            scene: Its meshes and textures stay uploaded under their keys.
            view: One of the scene's.
            supersample: Whether each pixel's colour is the mean of 2x2 samples.
            run: Tells apart the keys of different runs.
        """
        self._platform.make_current()
        self._geometry.run = run
        objects = Objects.of(scene.objects_in(view), view.look.materials)
        camera_from_world = np.linalg.inv(view.world_from_camera)
        camera = picture = view.picture_camera
        if supersample:
            camera = picture.resized(2 * picture.width, 2 * picture.height)

        stencil = SilhouetteStencil(self._gl, view.label_camera, camera_from_world)
        has_label_pass = view.label_camera != camera

        labels = self._surfaces
        labels.bind(camera.width, camera.height)
        with stencil.recording():
            self._geometry.draw_surfaces(
                objects, camera, camera_from_world, None if has_label_pass else stencil
            )
        depth_m, stencil_bits = _read_depth_and_stencil(labels)
        light = self._lit(objects, view, camera, depth_m)
        if supersample:
            light = cv2.resize(light, (picture.width, picture.height), interpolation=cv2.INTER_AREA)

        if has_label_pass:
            labels = self._labels
            labels.bind(view.label_camera.width, view.label_camera.height)
            with stencil.recording():
                recorder = None if view.camera.lens else stencil
                self._geometry.draw_labels(objects, view.label_camera, camera_from_world, recorder)
            depth_m, stencil_bits = _read_depth_and_stencil(labels)
        identity = labels.read("identity")[..., 0].view(np.int32)
        self._geometry.trim_cache()
        return Rendering(light, depth_m, identity, silhouettes=stencil.masks(stencil_bits))

    def close(self) -> None:
        """Frees the meshes and textures. The context ends with this object."""
        self._platform.make_current()
        self._geometry.trim_cache(most_bytes=0)

    def _lit(self, objects: Objects, view: View, camera: Camera, depth_m: Floats) -> NDArray[np.float32]:
        """The light of the surfaces that were just drawn, and of the sky between them."""
        world = view.look.world or World()
        camera_from_world = np.linalg.inv(view.world_from_camera)
        points = _surveyed_points(depth_m, camera)
        middle = np.median(points, axis=0)
        distance_m = float(middle[2])
        centre = transform(view.world_from_camera, middle)
        lamps = [Lamp.of(light, centre, distance_m) for light in view.look.lights]
        world_from_probe = view.world_from_camera @ pose(np.eye(3), (1 - _PROBE_LIFT) * middle)
        probe = self._probe(objects.props(), world, lamps, world_from_probe)

        shadowed = transform(view.world_from_camera, points[points[:, 2] <= _SHADOWED_DISTANCE * distance_m])
        side_px = int(np.clip(_SHADOW_MAP_SHARE * max(camera.image.shape), *_SHADOW_MAP_PX))
        brightest: float | None = self._set_environment(probe)
        passes = []
        for first in range(0, len(lamps) or 1, LAMPS_A_PASS):
            some = lamps[first : first + LAMPS_A_PASS]
            shadows = [ShadowView.over(shadowed, lamp, side_px) for lamp in some]
            self._sample_occlusion(objects, camera, view.world_from_camera, shadows, distance_m)
            textures = self._surfaces.textures | self._occlusion.textures
            passes.append(self._shade(self._light, textures, camera, camera_from_world, some, brightest))
            brightest = None
        light = reduce(cv2.add, passes)
        _paint_sky(light, np.isinf(depth_m), world, camera, view.world_from_camera)
        return light

    def _probe(self, props: Objects, world: World, lamps: Sequence[Lamp], world_from_probe: Floats) -> Floats:
        """The radiance that arrives at the probe from the sky, and from the props, which cast no shadows."""
        sky = sky_radiance(world, probe_directions() @ world_from_probe[:3, :3].T, coarse=True)
        brightest = self._set_environment(sky)
        strongest = sorted(lamps, key=lambda lamp: -lamp.irradiance_at(world_from_probe[:3, 3]))[
            :LAMPS_A_PASS
        ]
        faces = []
        for probe_from_face, sky_face in zip(PROBE_FACES, np.split(sky, 6), strict=True):
            face_from_world = np.linalg.inv(world_from_probe @ probe_from_face)
            self._probe_surfaces.bind(PROBE_CAMERA.width, PROBE_CAMERA.height)
            self._geometry.draw_surfaces(props, PROBE_CAMERA, face_from_world)
            has_prop = self._probe_surfaces.read("depth") > 0
            face = sky_face
            if has_prop.any():
                textures = self._probe_surfaces.textures
                turn = probe_from_face[:3, :3]
                lit = self._shade(
                    self._probe_light, textures, PROBE_CAMERA, face_from_world, strongest, brightest, turn
                )
                face = np.where(has_prop, lit, sky_face)
            faces.append(face)
        return np.vstack(faces)

    def _set_environment(self, probe: Floats) -> float:
        maps, brightest = prefiltered(probe)
        self._environment.allocate(maps.shape[1], maps.shape[0], cv2.cvtColor(maps, cv2.COLOR_RGB2RGBA))
        return brightest

    def _sample_occlusion(
        self,
        objects: Objects,
        camera: Camera,
        world_from_camera: Floats,
        shadows: Sequence[ShadowView],
        distance_m: float,
    ) -> None:
        """Fills the occlusion buffer for the surfaces that were just drawn."""
        textures = dict(self._surfaces.textures)
        for number, (shadow, shadow_map) in enumerate(zip(shadows, self._shadow_maps, strict=False)):
            shadow_map.bind(shadow.camera.width, shadow.camera.height)
            self._geometry.draw_shadow_casters(objects, shadow.camera, shadow.lamp_from_world)
            textures[f"shadow_map_{number}"] = shadow_map.textures["depth"]
        uniforms = _camera_uniforms(camera)
        step_px = _occlusion_step_px(camera)
        grid = math.ceil(camera.width / step_px), math.ceil(camera.height / step_px)

        self._noisy_occlusion.bind(*grid)
        rows = [shadow.uniforms(world_from_camera, distance_m) for shadow in shadows]
        self._screen_program("occlusion.frag", (f"LAMPS {len(shadows)}",)).use(
            textures, shadows=rows, **uniforms
        )
        self._screen.draw()
        self._occlusion.bind(*grid)
        self._screen_program("blur.frag").use(
            self._surfaces.textures | self._noisy_occlusion.textures, **uniforms
        )
        self._screen.draw()

    def _shade(
        self,
        target: Framebuffer,
        textures: dict[str, Texture],
        camera: Camera,
        camera_from_world: Floats,
        lamps: Sequence[Lamp],
        brightest: float | None,
        probe_from_camera: Floats = _SAME_AXES,
    ) -> NDArray[np.float32]:
        """Runs the lighting pass. Without the environment's `brightest`, only the lamps give light."""
        target.bind(camera.width, camera.height)
        macros = (f"LAMPS {len(lamps)}", "IN_VIEW" if "occlusion" in textures else "IN_PROBE")
        self._screen_program("shade.frag", macros).use(
            textures | {"environment": self._environment},
            ambient=(brightest or 0, brightest is not None, 0, 0),
            lamps=[lamp.uniforms(camera_from_world) for lamp in lamps],
            probe_from_face=pose(probe_from_camera)[:3],
            **_camera_uniforms(camera),
        )
        self._screen.draw()
        return cv2.cvtColor(target.read("light"), cv2.COLOR_RGBA2RGB)


def _read_depth_and_stencil(framebuffer: Framebuffer) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    stored = framebuffer.read("depth")
    with np.errstate(divide="ignore"):
        return np.float32(NEAR_M) / stored[..., 0], stored[..., 1].view(np.uint32).astype(np.uint8)


def _occlusion_step_px(camera: Camera) -> int:
    return math.ceil(max(camera.image.shape) / _OCCLUSION_GRID_PX)


def _camera_uniforms(camera: Camera) -> dict[str, Sequence[float]]:
    radius_px = _OCCLUSION_RADIUS * max(camera.image.shape)
    return {"rays": ray_uniform(camera), "sampling": (_occlusion_step_px(camera), radius_px, 0, 0)}


def _surveyed_points(depth_m: Floats, camera: Camera) -> Floats:
    """(N, 3) points on the visible surfaces, in the camera's frame. Under an empty sky, one point ahead."""
    step = math.ceil(max(depth_m.shape) / _SURVEY_POINTS)
    coarse_m = depth_m[step // 2 :: step, step // 2 :: step]
    rows, columns = np.nonzero(np.isfinite(coarse_m))
    if not len(rows):
        return np.array([[0.0, 0.0, 1.0]])
    pixels = np.column_stack([columns, rows]).astype(float) * step + step // 2
    return camera.rays(pixels) * coarse_m[rows, columns, None]


def _paint_sky(light: Floats, is_sky: Bools, world: World, camera: Camera, world_from_camera: Floats) -> None:
    left, top, width, height = cv2.boundingRect(is_sky.view(np.uint8))
    if not width:
        return
    box = Box(left, top, left + width, top + height)
    rays = world_from_camera[:3, :3] @ np.linalg.inv(camera.K)
    columns = np.arange(box.x0, box.x1, dtype=np.float32)
    rows = np.arange(box.y0, box.y1, dtype=np.float32)
    directions = cv2.transform(cv2.merge(np.meshgrid(columns, rows)), rays)  # its last column is added
    region = box.within(camera.image)
    np.copyto(light[region], sky_radiance(world, directions), where=is_sky[region][..., None])
