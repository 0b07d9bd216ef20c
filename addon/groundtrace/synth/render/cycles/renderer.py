"""Cycles as a Renderer. It runs outside Blender, and sends the `Stage` there only what that lacks."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ....core.mesh import Mesh
from ....core.render_passes import RenderPasses
from ...scene.scene import AnimatedFile, Hdri, Look, Scene, SceneObject, Texture, View
from ..renderer import Rendering
from .render_check import require_matching_labels

_MOST_BYTES_KEPT = 1_000_000_000
_MOST_ASSETS_KEPT = 5_000
_NOTHING: Any = np.empty(0)
"""Stands in for the arrays of a key that Blender has already."""


class Hook(NamedTuple):
    path: str
    source: str


@dataclass(frozen=True, kw_only=True)
class CyclesSettings:
    """What holds for a whole run. The first four are the recipe's `render`."""

    samples: int = 1
    bounces: int = 2
    denoise: bool = False
    denoiser: str = "fast"
    tone_map: bool = False
    """Whether Blender's view transform makes the picture, as the recipe has no camera response."""
    threads: int = 0
    use_gpu: bool = True
    gpu: int | None = None
    scenery_file: str | None = None
    animation: AnimatedFile | None = None
    hook: Hook | None = None
    seed: int = 0
    redraws: bool = False
    """Whether each view has a look of its own."""
    toolkit_folder: str | None = None


@dataclass(frozen=True)
class RenderRequest:
    scene: Scene | None
    """None if it is that of the last request. It comes without views or records."""
    view: View
    is_new_look: bool
    forget_assets: bool
    class_names: list[str | None]
    """Of the actors, for a hook."""


class RenderAnswer(NamedTuple):
    light: Any
    passes: RenderPasses
    """Of the picture's camera. Its depth is NaN where a pixel was not rendered."""
    label_passes: RenderPasses
    """The same, unless the camera has a lens."""
    render_s: float
    """The time inside Blender's render call."""


class StagedBlender(Protocol):
    def start(self) -> bool:
        """Starts it unless it runs. Returns whether it was started."""

    def call(self, task: str, *arguments: object) -> Any: ...

    def close(self) -> None: ...


class CyclesRenderer:
    """Also a `Simulator`, as the Blender that renders has the scenery file and the clip's target open."""

    def __init__(self, blender: StagedBlender, settings: CyclesSettings) -> None:
        self._blender = blender
        self._settings = settings
        self.timings: dict[str, float] = {}
        """Of the last view: Blender's render call, and all else that Blender waited for or did."""
        self._about: dict[str, str] = {}
        self._forget()

    def _forget(self) -> None:
        self._sent: set[str] = set()
        self._bytes_sent = 0
        self._scene: Scene | None = None
        self._look: Look | None = None

    def start(self) -> dict[str, str]:
        """Returns `device`, `blender` and, where it hosts, `blenderproc`."""
        if self._blender.start():
            self._forget()
            self._about = self._blender.call("set_up", self._settings)
        return self._about

    def call(self, task: str, *arguments: object) -> Any:
        self.start()
        return self._blender.call(task, *arguments)

    def render(self, scene: Scene, view: View) -> Rendering:
        self.start()
        started = time.perf_counter()
        answer: RenderAnswer = self._blender.call("render", self._request(scene, view))
        self.timings = {
            "render_s": answer.render_s,
            "sync_s": time.perf_counter() - started - answer.render_s,
        }
        if hook := self._settings.hook:
            require_matching_labels(scene, view, answer.passes, hook.path)
        passes = answer.label_passes
        depth_m = np.nan_to_num(passes.depth_m, nan=np.inf, posinf=np.inf)
        return Rendering(answer.light, depth_m, passes.index, self._settings.tone_map)

    def close(self) -> None:
        self._blender.close()

    def _request(self, scene: Scene, view: View) -> RenderRequest:
        has_hook = self._settings.hook is not None
        is_full = self._bytes_sent > _MOST_BYTES_KEPT or len(self._sent) > _MOST_ASSETS_KEPT
        # A hook may have changed any of the assets.
        forget_assets = is_full or (has_hook and scene is not self._scene)
        if forget_assets:
            self._forget()
        is_first = not self._sent
        new_scene = None
        if scene is not self._scene:
            new_scene = Scene(scene.number, tuple(map(self._lean_object, scene.objects)), ())
        is_new_look = new_scene is not None or view.look is not self._look
        is_new_look |= has_hook and self._settings.redraws
        moved = {index: self._lean_object(obj) for index, obj in view.moved.items()}
        look = self._lean_look(view.look) if is_new_look else Look(())
        class_names = [actor.label for actor in view.record.actors] if view.record else []
        self._scene = scene
        self._look = view.look
        if is_first:  # the limit is on what piles up beyond that
            self._bytes_sent = 0
        lean_view = replace(view, look=look, moved=moved, record=None)
        return RenderRequest(new_scene, lean_view, is_new_look, forget_assets, class_names)

    def _is_new(self, key: str, size_bytes: int) -> bool:
        if key in self._sent:
            return False
        self._sent.add(key)
        self._bytes_sent += size_bytes
        return True

    def _lean_object(self, obj: SceneObject) -> SceneObject:
        if obj.animation is None and self._is_new(obj.mesh_key, 8 * obj.mesh.vertices.nbytes):
            return replace(obj, mesh=replace(obj.mesh))  # without what it has cached
        return replace(obj, mesh=Mesh(_NOTHING, _NOTHING))

    def _lean_texture(self, texture: Any) -> Any:
        if texture is None or self._is_new(texture.key, texture.pixels.nbytes):
            return texture
        return Texture(texture.key, _NOTHING)

    def _lean_look(self, look: Look) -> Look:
        materials = list(look.materials)
        for index, material in enumerate(materials):
            if projection := material.projection:
                maps = {name: getattr(projection, name) for name in ("color", "roughness", "normal")}
                lean = {name: self._lean_texture(texture) for name, texture in maps.items()}
                materials[index] = replace(material, projection=replace(projection, **lean))
        world = look.world
        if world and world.hdri and not self._is_new(world.hdri.key, world.hdri.radiance.nbytes):
            world = replace(world, hdri=Hdri(world.hdri.key, _NOTHING, world.hdri.is_levelled))
        return Look(tuple(materials), look.lights, world)
