"""Turns a plan and a scene's number into a Scene. Only physics, .blend scenery and animation need Blender."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from ...core.errors import InputError
from ...core.mesh import Mesh
from ...datasets.dump.records import Capture, Frame, FrameCamera, Model, frame_name
from ...datasets.dump.writer import model_file
from ..recipe import schema
from ..recipe.configuration import SpawnGroup
from ..recipe.materials import material_choices
from ..recipe.model_setup import mesh_reader
from ..recipe.plan import Plan
from .asset_pools import AssetPools
from .lighting import Record, bundled_hdris, sample_light, sample_world
from .materials import sample_background, sample_clutter_materials, sample_instance_material, sample_surface
from .models import LoadedModel
from .placement import BinError, Population, colliders_of, format_counts, populate
from .props import PropMaker, Scenery
from .raycast import BvhMesh, RaycastObject, RaycastScene
from .rng import pick, stream
from .scatter import PlacedClutter, Scatterer, place_clutter
from .scene import Look, Material, Scene, SceneObject, View
from .simulation import SceneryFile, Simulator
from .supports import holds_a_support
from .views import CameraPlacement, ClipTarget, ClipViews, StillViews, animated_file

SCENE_VERSION = 2
"""Stored in each frame's `env`. Raise it when a seed no longer gives the scenes that it gave in the last
release: a scene that the release left unfinished is then made again whole."""
_PLACEMENT_ATTEMPTS = 3


def needs_blender(plan: Plan) -> bool:
    """Whether building the plan's scenes needs a `Simulator`."""
    groups = [*plan.groups, *(group for band in plan.bands for group in band.groups)]
    has_physics = any(group.zone.placement == "physics" for group in groups)
    has_fall = plan.recipe.clip is not None and plan.recipe.clip.motion == "fall"
    return has_physics or has_fall or plan.blend is not None or animated_file(plan) is not None


def is_of_this_version(frame: Frame) -> bool:
    """Whether today's builder would give the frame's scene again."""
    return frame.env.get("scene_version") == SCENE_VERSION


class _NoBlender:
    def call(self, task: str, *arguments: object) -> NoReturn:
        raise ValueError(f"`{task}` needs Blender, and the SceneBuilder was given no simulator")


@dataclass(frozen=True)
class _Layout:
    """Where everything stands. The scene's objects are the props, the actors and the clutter, in order."""

    number: int
    plan: Plan
    population: Population
    clutter: list[PlacedClutter]
    scenery: list[Scenery]
    objects: list[SceneObject]
    record: Record


class SceneBuilder:
    """Keeps models and pooled assets from scene to scene. A scene does not depend on those built before.

    Args:
        plan: With its seed.
        simulator: Where `needs_blender(plan)`.
        blender: The installation that reads the model files which only Blender can.
    """

    def __init__(self, plan: Plan, simulator: Simulator | None = None, blender: Path | None = None) -> None:
        self.plan = plan
        self._simulator = simulator or _NoBlender()
        mesh_of = mesh_reader(blender)
        self._models = [
            LoadedModel(f"model/{index}/{source.sha256[:16]}", source, mesh_of)
            for index, source in enumerate(plan.models)
        ]
        self._pools = AssetPools(plan.recipe.seed, self._models[:-1] if plan.recipe.clip else self._models)
        self._props = PropMaker()
        self._materials: dict[LoadedModel, list[schema.Material]] = {}

    def capture(self) -> tuple[Capture, dict[str, Mesh]]:
        """The dump's capture.json with its models, and the mesh in metres that belongs in each model file."""
        capture = self.plan.capture()
        meshes = {}
        for model, file in self._model_files.items():
            if file not in meshes:
                meshes[file] = model.mesh
                source = model.source
                capture.models.append(
                    Model(
                        file=file,
                        name=source.name,
                        label_id=source.label_id,
                        obj_id=self._obj_id(model),
                        symmetries=source.symmetries or source.found_symmetries,
                        symmetry_search=source.deferred_search,
                        model_from_file=source.model_from_file,
                    )
                )
        return capture, meshes

    def build(self, number: int, frames: Iterable[int] | None = None) -> Scene:
        """The scene with this number, with the views of all its frames or of those with these indices."""
        plan = self.plan.for_scene(number)
        layout = self._lay_out(plan, number)
        population = layout.population
        objects = layout.objects
        requested = population.requested
        candidates = population.candidates
        files = {}
        cameras: StillViews
        if self._target:
            colliders = colliders_of(layout.scenery, population.actors)
            cameras = ClipViews(
                plan, population, self._model_files, number, self._target, colliders, self._simulator
            )
            objects = [*objects, cameras.target_at(0)]
            requested += 1
            candidates = [*candidates, cameras.candidate]
            files = cameras.files
        else:
            cameras = StillViews(plan, population, self._model_files)

        looks: dict[int, tuple[Look, Record]] = {}
        views = []
        for index in range(plan.frames_per_scene) if frames is None else frames:
            view_number = index // len(plan.cameras)  # a rig's sensors share it, and so the lighting
            rng = stream(plan.recipe.seed, number, "view", view_number)
            placed = cameras.place_camera(index, frame_name(number * plan.frames_per_scene + index), rng)
            look_number = view_number if plan.recipe.environment.redraw == "view" else 0
            if look_number not in looks:
                looks[look_number] = self._sample_look(layout, look_number)
            look, env = looks[look_number]
            views.append(
                View(
                    placed.camera,
                    placed.world_from_camera,
                    look,
                    seed=int(rng.integers(2**31)),
                    number=view_number,
                    time_s=placed.time_s,
                    moved={len(objects) - 1: placed.target} if placed.target else {},
                    record=_frame_record(layout, index, placed, env),
                )
            )
        return Scene(number, tuple(objects), tuple(views), requested, candidates, files)

    @cached_property
    def _target(self) -> ClipTarget | None:
        if self.plan.recipe.clip is None:
            return None
        return ClipTarget.load(self._models[-1], animated_file(self.plan), self._simulator)

    def _obj_id(self, model: LoadedModel) -> int | None:
        """What deforms has no pose, and so no place in BOP."""
        deforms = self._target and self._target.deforms and model is self._target.model
        return None if deforms else model.source.obj_id

    @cached_property
    def _model_files(self) -> dict[LoadedModel, str]:
        files = {}
        without_id = 0
        for model in self._models:
            files[model] = model_file(self._obj_id(model), without_id)
            without_id += self._obj_id(model) is None
        return files

    @cached_property
    def _scenery_file(self) -> SceneryFile:
        return self._simulator.call("scenery") if self.plan.blend else SceneryFile([], False)

    @cached_property
    def _fixed_scenery(self) -> list[Scenery]:
        parts = self._scenery_file.parts
        shapes = {mesh: BvhMesh(mesh) for _, mesh, _ in parts}
        return [Scenery(RaycastObject(name, shapes[mesh], pose)) for name, mesh, pose in parts]

    def _lay_out(self, plan: Plan, number: int) -> _Layout:
        scenery = list(self._fixed_scenery)
        objects = []
        for index, prop in enumerate(plan.recipe.environment.props):
            part, obj = self._props.make(prop, stream(plan.recipe.seed, number, "prop", index))
            scenery.append(part)
            objects.append(obj)
        _require_surfaces(plan, scenery)

        population, attempts = self._populate(plan, number, scenery)
        record: Record = {"scene_version": SCENE_VERSION, "placement_attempts": attempts}
        for identity, actor in enumerate(population.actors, start=1):
            model = actor.model
            world_from_model = actor.obj.world_from_local
            objects.append(
                SceneObject(actor.obj.name, model.key, model.mesh, world_from_model, identity, "actor")
            )

        clutter = []
        if plan.recipe.environment.clutter:
            clutter = self._scatter_clutter(plan, number, scenery, population)
            population.geometry = RaycastScene(
                [*population.geometry.all, *(placed.obj for placed in clutter)]
            )
            record["clutter"] = len(clutter)
        for placed in clutter:
            item = placed.obj
            scenery.append(Scenery(item))
            objects.append(
                SceneObject(
                    item.name, placed.pooled.key, item.shape.mesh, item.world_from_local, 0, "clutter"
                )
            )
        return _Layout(number, plan, population, clutter, scenery, objects, record)

    def _populate(self, plan: Plan, number: int, scenery: list[Scenery]) -> tuple[Population, int]:
        clearance_m = plan.recipe.qa.resting_clearance_m
        for attempt in range(_PLACEMENT_ATTEMPTS):
            rng = stream(plan.recipe.seed, number, "spawn", attempt)
            try:
                population = populate(plan.groups, self._models, scenery, rng, clearance_m, self._simulator)
            except BinError as error:
                cause = f"spawn_zones: in scene {number}, {error.cause}"
                raise InputError(plan.source, cause, error.remedy) from None
            problem = _problem_with(population, plan)
            if problem is None:
                return population, attempt + 1
        raise InputError(
            plan.source,
            f"spawn_zones: no placement was found for scene {number} in {_PLACEMENT_ATTEMPTS} attempts;"
            f" in the last, {problem}",
            "Put the zones over a surface, enlarge them, lower the counts, or relax the limits under qa",
        )

    def _scatter_clutter(
        self, plan: Plan, number: int, scenery: list[Scenery], population: Population
    ) -> list[PlacedClutter]:
        supports = RaycastScene(part.obj for part in scenery)
        _require_room_for_clutter(plan, supports)
        scatterer = Scatterer(supports)
        for actor in population.actors:
            scatterer.keep_clear_of(actor.obj)
        rng = stream(plan.recipe.seed, number, "clutter")
        return list(place_clutter(plan.recipe, scatterer, self._pools, rng))

    def _materials_of(self, group: SpawnGroup, model: LoadedModel) -> list[schema.Material]:
        if model not in self._materials:  # a model belongs to one group
            randomize = self.plan.recipe.randomize_materials
            self._materials[model] = material_choices(group.material, model.source, randomize)
        return self._materials[model]

    def _sample_look(self, layout: _Layout, view: int) -> tuple[Look, Record]:
        plan = layout.plan
        environment = plan.recipe.environment

        def rng_for(purpose: str, view: int = view) -> Any:
            return stream(plan.recipe.seed, layout.number, purpose, view)

        materials = []
        surfaces = {}
        for prop in environment.props:
            rng = rng_for(f"surface {prop.name}")
            if plan.backgrounds:
                material, surfaces[prop.name] = sample_background(prop, plan.backgrounds, self._pools, rng)
            else:
                material, surfaces[prop.name] = sample_surface(
                    prop, plan.textures, self._pools, layout.number, rng
                )
            materials.append(material)
        rng = rng_for("materials")
        for actor in layout.population.actors:
            materials.append(
                sample_instance_material(self._materials_of(actor.group, actor.model), actor.model.mesh, rng)
            )
        if layout.clutter:
            prints_rng = rng_for("prints", 0)  # one for all views
            if plan.backgrounds:
                prints = self._pools.photograph(pick(prints_rng, plan.backgrounds))
            else:
                prints, _ = self._pools.sample_collage(layout.number, prints_rng)
            classes = [
                (group, index) for group in plan.groups if plan.is_labelled(group) for index in group.models
            ]
            class_choices = [self._materials_of(group, self._models[index]) for group, index in classes]
            materials += sample_clutter_materials(layout.clutter, prints, class_choices, rng)
        if self._target:
            materials.append(Material())

        rng = rng_for("lights")
        lamps = [lamp for ranges in environment.lights if (lamp := sample_light(ranges, rng))]
        record = layout.record | {"surfaces": surfaces, "lights": [record for _, record in lamps]}
        hdris = plan.hdris or (bundled_hdris() if environment.blender_hdris else [])
        world = None
        if hdris or environment.ambient is not None or not self._scenery_file.has_world:
            world, world_record = sample_world(environment, hdris, self._pools.hdri, rng_for("world"))
            record |= world_record
        return Look(tuple(materials), tuple(light for light, _ in lamps), world), record


def _frame_record(layout: _Layout, index: int, placed: CameraPlacement, env: Record) -> Frame:
    return Frame(
        id=frame_name(layout.number * layout.plan.frames_per_scene + index),
        scene=layout.number,
        index=index,
        seed=layout.plan.recipe.seed,
        camera=FrameCamera.of(placed.camera, placed.world_from_camera, placed.zone, placed.policy),
        viewpoint_validation=placed.validation,
        actors=placed.actors,
        env=env,
        clip=placed.clip,
        rig=placed.rig,
        scene_files_sha256=placed.scene_files_sha256,
    )


def _problem_with(population: Population, plan: Plan) -> str | None:
    """Why a placement falls short of the recipe's `qa`."""
    qa = plan.recipe.qa
    actors = population.actors
    targets = sum(actor.model.source.label is not None for actor in actors)
    least_targets = 0 if plan.recipe.clip else min(qa.min_visible_targets, population.requested_targets)
    if len(actors) < qa.min_placed_fraction * population.requested or targets < least_targets:
        problem = f"{len(actors)} of {population.requested} instances were placed, {targets} of them labelled"
        refusals = Counter(candidate.reason for candidate in population.candidates if candidate.reason)
        return f"{problem} (refused: {format_counts(refusals)})" if refusals else problem
    should_rest = [actor for actor in actors if actor.group.zone.placement != "free"]
    loose = sum(actor.ground.state(qa.resting_clearance_m) != "resting" for actor in should_rest)
    if loose > qa.max_floating_fraction * len(actors):
        return f"{loose} of {len(actors)} instances do not rest on anything (qa.max_floating_fraction)"
    return None


def _require_surfaces(plan: Plan, scenery: list[Scenery]) -> None:
    names = {part.obj.name for part in scenery}
    for index, zone in enumerate(plan.recipe.spawn_zones):
        key = "inside" if zone.inside else "surfaces"
        if missing := set([zone.inside] if zone.inside else zone.surfaces) - names:
            raise InputError(
                plan.source,
                f"spawn_zones[{index}].{key}: the environment has no `{min(missing)}`",
                f"Choose from {', '.join(sorted(names)[:20])}",
            )


def _require_room_for_clutter(plan: Plan, scenery: RaycastScene) -> None:
    zones = {zone.name: zone for zone in plan.recipe.spawn_zones}
    for index, entry in enumerate(plan.recipe.environment.clutter):
        zone = zones[entry.zone]
        if zone.inside or not holds_a_support(zone, scenery):
            raise InputError(
                plan.source,
                f"environment.clutter[{index}].zone: `{zone.name}` holds no surface to place clutter on",
                "Name a zone whose `center` and `size` take in the floor or the table",
            )
