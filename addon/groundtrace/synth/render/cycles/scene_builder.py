"""Builds one scene after another from a plan. Models and the .blend file are loaded once."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from ....core.errors import InputError
from ...blender.meshes import add_object
from ...recipe.plan import Plan
from ...scene.placement import BinError, Population, populate, tally
from ...scene.raycast import RaycastScene
from ...scene.rng import stream
from ...scene.scatter import Scatterer, place_clutter
from ...scene.supports import holds_a_support
from .clutter import BlenderClutter, add_clutter, vary_clutter
from .hdris import blender_hdris
from .lights import add_lamp, set_world
from .materials import surface_material, vary_instance
from .models import load_template
from .renderer import forget_scene
from .scenery import Scenery, add_prop, load_blend

_PLACEMENT_ATTEMPTS = 3


@dataclass(frozen=True)
class BuiltScene:
    number: int
    plan: Plan
    """Fitted to this scene's models."""
    scenery: list[Scenery]
    population: Population
    objects: list[Any]
    """Blender's object for each actor. Actor k has the pass index k + 1."""
    things: list[BlenderClutter]
    props: dict[str, Any]
    """Blender's object for each prop, by the prop's name."""
    env: dict[str, Any]
    collection: Any

    def remaining_props(self) -> dict[str, Any]:
        """Those that no hook has removed."""
        return {name: obj for name, obj in self.props.items() if not _is_removed(obj)}


class SceneBuilder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._fixed_world: Any
        self._fixed_scenery, self._fixed_world = load_blend(plan.blend) if plan.blend else ([], None)
        self.templates = [
            load_template(plan.models[i], group.material) for group in plan.groups for i in group.models
        ]
        self._require_surfaces()

    def _require_surfaces(self) -> None:
        recipe = self.plan.recipe
        names = {part.solid.name for part in self._fixed_scenery} | {
            prop.name for prop in recipe.environment.props
        }
        for index, zone in enumerate(recipe.spawn_zones):
            key = "inside" if zone.inside else "surfaces"
            for name in sorted(set([zone.inside] if zone.inside else zone.surfaces) - names):
                raise InputError(
                    self.plan.source,
                    f"spawn_zones[{index}].{key}: the environment has no `{name}`",
                    f"Choose from {', '.join(sorted(names)[:20])}",
                )

    @contextmanager
    def scene(self, number: int) -> Iterator[BuiltScene]:
        collection = bpy.data.collections.new("scene")
        bpy.context.scene.collection.children.link(collection)
        try:
            yield self._build(number, collection)
        finally:
            forget_scene()
            bpy.data.batch_remove({collection, *collection.objects})
            bpy.data.orphans_purge(do_recursive=True)

    def _build(self, number: int, collection: Any) -> BuiltScene:
        plan = self.plan.for_scene(number)
        seed = plan.recipe.seed
        scenery = list(self._fixed_scenery)
        props = {}
        prop_streams = {}
        for index, prop in enumerate(plan.recipe.environment.props):
            prop_streams[prop.name] = stream(seed, number, "prop", index)
            part, props[prop.name] = add_prop(prop, prop_streams[prop.name], collection)
            scenery.append(part)
        env: dict[str, Any] = {}
        if plan.recipe.environment.redraw == "scene":
            env |= self._draw_surfaces(plan, props, prop_streams)
            env |= self._draw_lighting(plan, number, 0, collection)

        population, env["placement_attempts"] = self._populate(plan, number, scenery)
        objects = []
        for index, actor in enumerate(population.actors):
            obj = add_object(actor.solid.name, actor.template.data, actor.solid.world_from_local, collection)
            obj.pass_index = index + 1
            objects.append(obj)
        things = []
        if plan.recipe.environment.clutter:
            things = _add_clutter(plan, number, scenery, population, collection)
            scenery += [Scenery.of(thing.placed.solid) for thing in things]
            env["clutter"] = len(things)
        built = BuiltScene(number, plan, scenery, population, objects, things, props, env, collection)
        _draw_materials(built, stream(seed, number, "materials"))
        return built

    def prepare_view(self, scene: BuiltScene, view: int) -> dict[str, Any]:
        """Draws what `environment.redraw: view` asks for. Returns all that was drawn for this view."""
        recipe = scene.plan.recipe
        if recipe.environment.redraw == "scene":
            return scene.env
        # Only what the last render no longer used is freed: Cycles knows a picture by its address, and
        # would take a new one that got the same address for the old.
        bpy.data.orphans_purge(do_recursive=True)
        bpy.data.batch_remove([obj for obj in scene.collection.objects if obj.type == "LIGHT"])
        props = scene.remaining_props()
        streams = {name: stream(recipe.seed, scene.number, f"surface {name}", view) for name in props}
        _draw_materials(scene, stream(recipe.seed, scene.number, "materials", view))
        surfaces = self._draw_surfaces(scene.plan, props, streams)
        return scene.env | surfaces | self._draw_lighting(scene.plan, scene.number, view, scene.collection)

    def _draw_surfaces(
        self, plan: Plan, props: dict[str, Any], streams: dict[str, np.random.Generator]
    ) -> dict[str, Any]:
        drawn = {}
        described = {prop.name: prop for prop in plan.recipe.environment.props}
        for name, obj in props.items():
            prop = described[name]
            material, drawn[name] = surface_material(prop.surface, prop.center, plan.textures, streams[name])
            obj.data.materials.clear()
            obj.data.materials.append(material)
        return {"surfaces": drawn}

    def _draw_lighting(self, plan: Plan, number: int, view: int, collection: Any) -> dict[str, Any]:
        environment = plan.recipe.environment
        rng = stream(plan.recipe.seed, number, "lights", view)
        lamps = [add_lamp(light, rng, collection) for light in environment.lights]
        drawn = {"lights": [lamp for lamp in lamps if lamp]}
        hdris = plan.hdris
        if not hdris and environment.blender_hdris:
            hdris = blender_hdris()
        if self._fixed_world is not None and not hdris and environment.ambient is None:
            bpy.context.scene.world = self._fixed_world
            return drawn
        return drawn | set_world(environment, hdris, stream(plan.recipe.seed, number, "world", view))

    def _populate(self, plan: Plan, number: int, scenery: list[Scenery]) -> tuple[Population, int]:
        qa = plan.recipe.qa
        for attempt in range(_PLACEMENT_ATTEMPTS):
            rng = stream(plan.recipe.seed, number, "spawn", attempt)
            try:
                population = populate(plan.groups, self.templates, scenery, rng, qa.resting_clearance_m)
            except BinError as error:
                cause = f"spawn_zones: in scene {number}, {error.cause}"
                raise InputError(plan.source, cause, error.remedy) from None
            actors = population.actors
            targets = sum(actor.template.source.label is not None for actor in actors)
            loose = sum(
                actor.ground.state(qa.resting_clearance_m) != "resting"
                and actor.group.zone.placement != "free"
                for actor in actors
            )
            if len(actors) < qa.min_placed_fraction * population.requested or (
                targets < qa.min_visible_targets and not plan.recipe.clip
            ):
                refusals = Counter(c.reason for c in population.candidates if c.reason)
                problem = (
                    f"{len(actors)} of {population.requested} instances were placed,"
                    f" {targets} of them labelled"
                )
                problem += f" (refused: {tally(refusals)})" if refusals else ""
            elif loose > qa.max_floating_fraction * len(actors):
                problem = (
                    f"{loose} of {len(actors)} instances do not rest on anything (qa.max_floating_fraction)"
                )
            else:
                return population, attempt + 1
        raise InputError(
            plan.source,
            f"spawn_zones: no placement was found for scene {number} in {_PLACEMENT_ATTEMPTS} attempts;"
            f" in the last, {problem}",
            "Put the zones over a surface, enlarge them, lower the counts, or relax the limits under qa",
        )


def _draw_materials(scene: BuiltScene, rng: np.random.Generator) -> None:
    for obj, actor in zip(scene.objects, scene.population.actors, strict=True):
        vary_instance(obj, actor.group.material, rng)
        obj.update_tag(refresh={"OBJECT"})  # or Cycles keeps the last view's properties
    for thing in scene.things:
        if not _is_removed(thing.obj):
            vary_clutter(thing, rng)
            thing.obj.update_tag(refresh={"OBJECT"})


def _is_removed(obj: Any) -> bool:
    """A hook may remove scenery. Blender then refuses every use of the object."""
    try:
        return not obj.users
    except ReferenceError:
        return True


def _require_room_for_clutter(plan: Plan, scenery: RaycastScene) -> None:
    zones = {zone.name: zone for zone in plan.recipe.spawn_zones}
    for index, entry in enumerate(plan.recipe.environment.clutter):
        zone = zones[entry.zone]
        if zone.inside or not holds_a_support(zone, scenery):
            raise InputError(
                plan.source,
                f"environment.clutter[{index}].zone: `{zone.name}` holds no surface to set things on",
                "Name a zone whose `center` and `size` take in the floor or the table",
            )


def _add_clutter(
    plan: Plan, number: int, scenery: list[Scenery], population: Population, collection: Any
) -> list[BlenderClutter]:
    """Adds the procedural things to Blender's scene and to the population's solids, and returns them."""
    solids = RaycastScene(part.solid for part in scenery)
    _require_room_for_clutter(plan, solids)
    scatterer = Scatterer(solids)
    for actor in population.actors:
        scatterer.keep_clear_of(actor.solid)
    colors = [actor.template.color for actor in population.actors if actor.template.color is not None]
    placed = list(place_clutter(plan.recipe, scatterer, colors, stream(plan.recipe.seed, number, "clutter")))
    for item in placed:
        population.solids.add(item.solid)
    return add_clutter(placed, stream(plan.recipe.seed, number, "clutter materials"), collection)
