"""`synthesize`: a dataset whose images are rendered when they are read, and never stored."""

import os
import threading
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ...core.baking import baked
from ...core.camera import Camera
from ...core.errors import InputError
from ...core.mask import Mask
from ...core.mesh import Mesh
from ...core.messages import flag
from ...core.poses import Floats
from ...datasets.dataset import Dataset, DatasetScene, ImageSequence
from ...datasets.dump.dataset import DumpDataset, frame_image
from ...datasets.dump.reader import Dump
from ...datasets.dump.records import Capture
from ...datasets.image import DatasetModel, Image
from ...io.files import content_sha256
from ...labelling.forked_process import fork_safe
from ...labelling.gl_context import prefer_software
from ...labelling.masks import InstanceMasks, split_identity
from ..recipe.plan import Plan
from ..render.postprocess import FinishedFrame
from ..scene.builder import SceneBuilder
from ..scene.scene import Scene
from . import resume
from .bop_export import masks_with_silhouettes
from .generate import GenerateOptions, plan_and_blender
from .raster_worker import RasterFrames

_NAME = Path("synthesize")
"""Stands for a folder in messages."""
_DATASETS_KEPT_READY = 4  # in each process, with their models and their last scene


def synthesize(
    recipe: str | os.PathLike[str] | None = None, *, options: GenerateOptions = GenerateOptions()
) -> Dataset:
    """A dataset that the raster engine renders as it is read. It writes no image, and can be pickled.

    Its images are those that `generate` stores for the same recipe, options and seed, in whichever order and
    in whichever process they are read.

    Args:
        recipe: A YAML file, or the name of a built-in recipe. By default that of `generate`.
        options: As for `generate`. `images` sets the length. Without a seed, a random one is sampled.

    Returns:
        A `Dataset` of `Image`s, as from `open_dataset`, whose `seed` is the one in use.

    Raises:
        InputError: The recipe or one of its files cannot be used, or it needs Cycles.

    Example:
        >>> options = groundtrace.GenerateOptions(models="cad", units="mm", images=100_000, seed=1)
        >>> image = groundtrace.synthesize(options=options)[12_345]
    """
    for name, is_given, remedy in (
        ("engine", options.engine == "cycles", "Leave it out, or store the images with `generate`"),
        ("gpus", options.gpus, "Choose the GPU with CUDA_VISIBLE_DEVICES"),
    ):
        if is_given:
            raise InputError(
                flag(name), "synthesize renders in the reader's process, with the raster engine", remedy
            )
    scenes_from, scenes_step = options.checked_shard()
    plan, blender = plan_and_blender(recipe or resume.DEFAULT_RECIPE, replace(options, engine="raster"))
    if not plan.has_seed:
        plan = plan.with_seed(resume.random_seed())
    source = _Source(uuid.uuid4().hex, plan, blender, options.timeout_s, options.device == "cpu")
    return SynthesizedDataset(source, range(scenes_from, plan.recipe.scenes, scenes_step))


@dataclass(frozen=True)
class _Source:
    """All that another process needs to render the same frames. Its `id` keys that process's caches."""

    id: str
    plan: Plan = field(compare=False)
    blender: Path | None
    timeout_s: float
    on_cpu: bool


@dataclass(frozen=True, kw_only=True)
class _UnwrittenDump(Dump):
    """The dump that the frames would be stored in. It knows only its capture.json."""

    unwritten: Capture

    @property
    def capture(self) -> Capture:
        return self.unwritten


@dataclass(frozen=True, eq=False, kw_only=True)
class _Model(DatasetModel):
    mesh: "_ModelMesh"

    def read_m(self, *, appearance: bool = False) -> Mesh:
        bare = self.mesh.load_m()
        return replace(baked(self.mesh.as_read()), vertices=bare.vertices) if appearance else bare


@dataclass(frozen=True)
class _ModelMesh:
    source: _Source
    file: str

    def as_read(self) -> Mesh:
        return _catalogue(self.source).meshes[self.file]

    def load_m(self) -> Mesh:
        return _catalogue(self.source).stored_meshes[self.file]


class _Catalogue:
    """What a dump would say of its classes and models."""

    def __init__(self, source: _Source) -> None:
        capture, self.meshes = SceneBuilder(source.plan, blender=source.blender).capture()
        self.stored_meshes = {
            file: Mesh(mesh.vertices.astype(np.float32).astype(float), mesh.faces)
            for file, mesh in self.meshes.items()
        }
        self.dump = _UnwrittenDump(_NAME, unwritten=capture)
        files = {model.obj_id: model.file for model in capture.models}
        self.models: dict[int, DatasetModel] = {
            obj_id: _Model(**_fields_of(model, file=None), mesh=_ModelMesh(source, files[obj_id]))
            for obj_id, model in DumpDataset(self.dump, {}).models.items()
        }


_catalogue = lru_cache(_DATASETS_KEPT_READY)(_Catalogue)


def _fields_of(record: Any, **changes: Any) -> dict[str, Any]:
    return {one.name: getattr(record, one.name) for one in fields(record)} | changes


class _Renderer:
    """One thread's. A scene that is read twice in a row is built whole, as its other frames will follow."""

    def __init__(self, source: _Source, _thread: int) -> None:
        if source.on_cpu:
            prefer_software()
        self._frames = RasterFrames(source.plan, source.id, source.blender, source.timeout_s)
        self._config_sha256 = source.plan.capture().config_sha256
        self._last_number: int | None = None
        self._whole_scene: Scene | None = None
        weakref.finalize(self, _close_in_process, self._frames, os.getpid())

    def render(self, number: int, index: int) -> tuple[FinishedFrame, dict[int, Mask]]:
        if number != self._last_number:
            self._last_number = number
            self._whole_scene = None
            scene = self._frames.build(number, [index])
            return self._frames.render(scene, scene.views[0], self._config_sha256)
        scene = self._whole_scene = self._whole_scene or self._frames.build(number, None)
        return self._frames.render(scene, scene.views[index], self._config_sha256)


def _close_in_process(frames: RasterFrames, pid: int) -> None:
    if os.getpid() == pid:  # a fork must not end its parent's Blender
        frames.close()


_renderer = lru_cache(_DATASETS_KEPT_READY)(_Renderer)


@fork_safe
def _render_frame(source: _Source, number: int, index: int) -> tuple[FinishedFrame, dict[int, Mask]]:
    return _renderer(source, threading.get_ident()).render(number, index)


class _RenderedImage(Image):
    def require_rgb_file(self) -> NoReturn:
        raise InputError(_NAME, "its images have no files", "Read `rgb`, or store the images with `generate`")

    def require_intact(self) -> None:
        """It comes from no file."""


@dataclass(frozen=True, eq=False)
class _FrameInMemory:
    """A frame's depth and masks. The full masks that did not come with it are rendered when first used."""

    source: _Source
    finished: FinishedFrame
    silhouettes: dict[int, Mask]

    def image(self) -> Image:
        catalogue = _catalogue(self.source)
        frame = self.finished.frame
        as_stored = frame_image(catalogue.dump, frame)
        instances = [
            replace(
                instance,
                masks=self,
                model=_ModelMesh(self.source, actor.model),
                about_model=catalogue.models[instance.obj_id or 0] if instance.about_model else None,
            )
            for instance, actor in zip(as_stored.instances, frame.actors, strict=True)
        ]
        in_memory = _fields_of(as_stored, instances=tuple(instances), rgb_file=None, depth=self, masks=self)
        in_memory["unsaved_rgb"] = self.finished.picture
        return _RenderedImage(**in_memory)

    def read_m(self, camera: Camera) -> Floats:
        return np.nan_to_num(self.finished.depth_m.astype(np.float32), posinf=0)

    @cached_property
    def _visible(self) -> list[Mask]:
        return split_identity(self.finished.identity, len(self.finished.frame.actors))

    @cached_property
    def _masks(self) -> list[InstanceMasks]:
        return masks_with_silhouettes(self.image(), self.silhouettes)

    def visible(self, index: int) -> Mask:
        return self._visible[index]

    def full(self, index: int) -> Mask:
        return self._masks[index].full

    def silhouette_px(self, index: int) -> float:
        return self._masks[index].canvas_count

    def require_intact(self) -> None:
        """It comes from no file."""


class _SynthesizedScene(DatasetScene):
    def __init__(self, source: _Source, number: int) -> None:
        self._source = source
        self.number = number
        self.name = f"{number:06d}"

    def __len__(self) -> int:
        return self._source.plan.frames_per_scene

    def image(self, place: int) -> Image:
        return _FrameInMemory(self._source, *_render_frame(self._source, self.number, place)).image()

    def sha256(self) -> str:
        return content_sha256([_catalogue(self._source).dump.capture.config_sha256, self.number])


class _Scenes(Sequence[DatasetScene]):
    """Makes each scene when it is asked for, as there may be a million."""

    def __init__(self, source: _Source, numbers: range) -> None:
        self._source = source
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._numbers[index]
        return (
            _Scenes(self._source, chosen)
            if isinstance(chosen, range)
            else _SynthesizedScene(self._source, chosen)
        )


class SynthesizedDataset(Dataset):
    root = _NAME

    def __init__(self, source: _Source, scene_numbers: range) -> None:
        self._source = source
        self._scene_numbers = scene_numbers
        self.seed = source.plan.recipe.seed

    @property
    def scenes(self) -> Sequence[DatasetScene]:
        return _Scenes(self._source, self._scene_numbers)

    @cached_property
    def _starts(self) -> Sequence[int]:
        per_scene = self._source.plan.frames_per_scene
        return range(0, per_scene * len(self._scene_numbers) + 1, per_scene)

    @property
    def sequences(self) -> Sequence[ImageSequence]:
        raise InputError(_NAME, "its images are not stored by scene", "Index the dataset, or use `generate`")

    @property
    def classes(self) -> dict[int, str]:
        return dict(sorted(self._source.plan.classes.items()))

    @property
    def models(self) -> dict[int, DatasetModel]:
        return _catalogue(self._source).models

    @property
    def lineage_sha256(self) -> str:
        return self._source.plan.capture().config_sha256

    def hashes(self) -> dict[str, str]:
        return {"config_sha256": self.lineage_sha256}

    def __repr__(self) -> str:
        return f"<groundtrace.Dataset of {len(self):,} images, rendered when read, with the seed {self.seed}>"
