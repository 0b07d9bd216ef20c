"""The passes that draw a view's meshes: with their materials, or as depth alone."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ....core.camera import Camera
from ....core.errors import InputError
from ....core.frustum import NEAR_M, side_planes
from ....core.poses import Floats
from ....labelling.gl_context import use_depth_from_zero_to_one
from ....labelling.rasterizer import viewport_row
from ...scene.scene import NO_COLOR_ERROR, Material, SceneObject
from .gl import Program, Texture
from .meshes import DENSE_FACES, Part, UploadedMesh, origin_of
from .silhouettes import SilhouetteStencil
from .unsupported_keys import USE_CYCLES

_CACHE_BYTES = 400_000_000
_CACHE_ENTRIES = 2000
_DENSE_FACES_PER_PX = 0.1

Uploaded = TypeVar("Uploaded", Texture, UploadedMesh)


@dataclass(frozen=True)
class Objects:
    """What a view shows, with the poses and bounding spheres of all as arrays."""

    objects: Sequence[SceneObject]
    materials: Sequence[Material]
    world_from_vertex: Floats
    """(N, 4, 4). The origin is the mesh's centre."""
    radii_m: Floats

    @classmethod
    def of(cls, objects: Sequence[SceneObject], materials: Sequence[Material]) -> "Objects":
        poses = np.array([obj.world_from_model for obj in objects], dtype=float).reshape(-1, 4, 4)
        centres = np.array([origin_of(obj.mesh) for obj in objects]).reshape(-1, 3)
        poses[:, :3, 3] += np.einsum("nij,nj->ni", poses[:, :3, :3], centres)
        scales = np.linalg.norm(poses[:, :3, 0], axis=1)
        return cls(objects, materials, poses, scales * [obj.mesh.diagonal / 2 for obj in objects])

    def props(self) -> "Objects":
        kept = [index for index, obj in enumerate(self.objects) if obj.role == "prop"]
        return Objects.of([self.objects[k] for k in kept], [self.materials[k] for k in kept])


class _InView(NamedTuple):
    obj: SceneObject
    material: Material
    pose: NDArray[np.float32]
    """`pose` of mesh.vert."""
    camera_from_vertex: Floats
    radius_m: float

    @property
    def z_m(self) -> float:
        return self.camera_from_vertex[2, 3]

    @property
    def is_wholly_ahead(self) -> bool:
        return self.z_m - self.radius_m > NEAR_M

    @property
    def viewpoint(self) -> Floats:
        """The camera's position among the vertices."""
        return np.linalg.solve(self.camera_from_vertex[:, :3], -self.camera_from_vertex[:, 3])


def _in_view(objects: Objects, camera: Camera, camera_from_world: Floats) -> Iterator[_InView]:
    """The objects whose bounding spheres reach into the camera's frustum."""
    camera_from_vertex = (camera_from_world @ objects.world_from_vertex)[:, :3]
    planes = np.vstack([side_planes(camera.image) @ camera.K, [0, 0, 1]])
    planes /= np.linalg.norm(planes, axis=1, keepdims=True)
    is_inside = (camera_from_vertex[:, :, 3] @ planes.T).min(axis=1) > -objects.radii_m
    viewports = np.tile(viewport_row(camera.image), (len(is_inside), 1, 1))
    poses = np.hstack([camera.K @ camera_from_vertex, camera_from_vertex, viewports], dtype=np.float32)
    is_prop = np.array([obj.role == "prop" for obj in objects.objects], dtype=bool)
    nearest_first = np.lexsort([camera_from_vertex[:, 2, 3], is_prop])  # props are large, and mostly behind
    for k in nearest_first[is_inside[nearest_first]]:
        yield _InView(
            objects.objects[k], objects.materials[k], poses[k], camera_from_vertex[k], objects.radii_m[k]
        )


class GeometryPasses:
    """Each draws into the framebuffer that is bound. Meshes and textures stay uploaded for later views."""

    def __init__(self, GL: Any, is_software: bool) -> None:
        self._gl = GL
        self._is_software = is_software
        # A shader that writes its own depth runs for hidden fragments too, so it does so only where it must.
        depth_macro = "EARLY_DEPTH" if use_depth_from_zero_to_one(GL) else "SHADER_DEPTH"
        self._program = cache(lambda name, macros=(): Program(GL, "mesh.vert", name, (depth_macro, *macros)))
        self._uploads: OrderedDict[tuple[str, type, str], Any] = OrderedDict()
        self._uploaded_bytes = 0
        self.run = ""
        """Whose keys the objects have."""
        self._in_use: set[tuple[str, type, str]] = set()
        GL.glEnable(GL.GL_DEPTH_TEST)
        GL.glDepthFunc(GL.GL_GREATER)
        GL.glClearDepth(0.0)
        GL.glFrontFace(GL.GL_CW)  # as the image's rows count downwards

    def draw_surfaces(
        self,
        objects: Objects,
        camera: Camera,
        camera_from_world: Floats,
        stencil: SilhouetteStencil | None = None,
    ) -> None:
        for seen in _in_view(objects, camera, camera_from_world):
            if stencil:
                stencil.record_next(seen.obj)
            for part in self._mesh(seen.obj).parts:
                self._use_material(part, seen)
                self._draw_part(part, seen, camera)

    def draw_labels(
        self, objects: Objects, camera: Camera, camera_from_world: Floats, stencil: SilhouetteStencil | None
    ) -> None:
        program = self._program("depth.frag", ("IDENTITY",))
        for seen in _in_view(objects, camera, camera_from_world):
            if stencil:
                stencil.record_next(seen.obj)
            program.use({}, pose=seen.pose, object=(seen.obj.identity, 0, 0, 0))
            for part in self._mesh(seen.obj).parts:
                self._draw_part(part, seen, camera)

    def draw_shadow_casters(self, objects: Objects, camera: Camera, camera_from_world: Floats) -> None:
        program = self._program("depth.frag")
        program.use({})
        focal_px = min(camera.fx, camera.fy)
        for seen in _in_view(objects, camera, camera_from_world):
            texel_m = max(seen.z_m, seen.radius_m) / focal_px
            metres_per_unit = 2 * seen.radius_m / seen.obj.mesh.diagonal
            program.set(pose=seen.pose)
            for geometry, triangles in self._mesh(seen.obj).shadow_casters(texel_m / metres_per_unit):
                can_cull = self._is_software and geometry.winding and seen.is_wholly_ahead
                triangles.draw(geometry.front_faces(seen.viewpoint) if can_cull else None)

    def _draw_part(self, part: Part, seen: _InView, camera: Camera) -> None:
        """Leaves out only triangles that cannot show at any pixel's centre."""
        GL = self._gl
        geometry = part.geometry
        if len(geometry.faces) < DENSE_FACES or not seen.is_wholly_ahead:
            part.triangles.draw()
            return
        subset = None
        area_px = camera.fx * camera.fy * (seen.radius_m / seen.z_m) ** 2
        if self._is_software and len(geometry.faces) > _DENSE_FACES_PER_PX * area_px:
            pixel_from_vertex = camera.K @ seen.camera_from_vertex
            subset = geometry.faces_on_pixel_centres(pixel_from_vertex, seen.viewpoint, camera.image)
        if geometry.winding:
            GL.glEnable(GL.GL_CULL_FACE)
            GL.glCullFace(GL.GL_BACK if geometry.winding > 0 else GL.GL_FRONT)
        part.triangles.draw(subset)
        GL.glDisable(GL.GL_CULL_FACE)

    def _use_material(self, part: Part, seen: _InView) -> None:
        """Combines the mesh's own material with what the view changes of it."""
        own = part.material
        changed = seen.material
        if changed.transmission or changed.alpha not in (None, 1):
            raise InputError(
                seen.obj.name, "its material is transparent, which the raster engine cannot draw", USE_CYCLES
            )
        maps = {name: (texture, "mesh_uv") for name, texture in part.maps.items()}
        macros = ["SURFACE"]
        uniforms: dict[str, Any] = {"pose": seen.pose}

        base_color = own.base_color
        if changed.projection or changed.base_color:
            base_color = (1, 1, 1) if changed.projection else changed.base_color or base_color
            maps.pop("color_map", None)
        elif part.has_vertex_colors:
            macros.append("VERTEX_COLORS")
        values = {}
        for name in ("roughness", "metallic", "specular"):
            values[name] = getattr(own, name)
            if getattr(changed, name) is not None:
                values[name] = getattr(changed, name)
                maps.pop(f"{name}_map", None)
        if projection := changed.projection:
            macros.append("BOX_PROJECTION")
            offset = origin_of(seen.obj.mesh) * projection.scale + projection.offset
            uniforms["projection"] = (*projection.scale, 0, *offset, 0)
            for name in ("color", "roughness", "normal"):
                if image := getattr(projection, name):
                    texture = self._uploaded(Texture, image.key, Texture.of_image, image.pixels)
                    maps[f"{name}_map"] = texture, "box_uv"
            if projection.roughness:
                values["roughness"] = 1
        if changed.color_error != NO_COLOR_ERROR:
            macros.append("COLOR_ERROR")
        if changed.emission or any(own.emission):
            macros.append("EMITS")
        if any(uv == "mesh_uv" for _, uv in maps.values()):
            macros.append("UV")
        macros += [f"{name.upper()} {uv}" for name, (_, uv) in maps.items()]

        uniforms["material"] = (
            *base_color, values["metallic"],
            *changed.tint, values["roughness"],
            *changed.lift, values["specular"],
            *own.emission, changed.emission,
            *changed.color_error, 0,
            seen.obj.identity, 0, 0, 0,
        )  # fmt: skip
        textures = {name: texture for name, (texture, _) in maps.items()}
        self._program("surface.frag", tuple(macros)).use(textures, **uniforms)

    def _mesh(self, obj: SceneObject) -> UploadedMesh:
        return self._uploaded(UploadedMesh, obj.mesh_key, UploadedMesh, obj.mesh)

    def _uploaded(
        self, kind: type[Uploaded], key: str, upload: Callable[..., Uploaded], source: Any
    ) -> Uploaded:
        entry = self.run, kind, key
        if entry not in self._uploads:
            self._uploads[entry] = upload(self._gl, source)
            self._uploaded_bytes += self._uploads[entry].nbytes
        self._uploads.move_to_end(entry)
        self._in_use.add(entry)
        return self._uploads[entry]

    def trim_cache(self, most_bytes: int = _CACHE_BYTES) -> None:
        """Frees the least recently used until the rest fits, but nothing used since the last call."""
        while len(self._uploads) > len(self._in_use) and (
            self._uploaded_bytes > most_bytes or len(self._uploads) > _CACHE_ENTRIES
        ):
            _, oldest = self._uploads.popitem(last=False)
            self._uploaded_bytes -= oldest.nbytes
            oldest.free()
        self._in_use.clear()
