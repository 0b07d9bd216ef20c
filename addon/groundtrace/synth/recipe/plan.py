"""A recipe with the command's options applied and its files resolved: all that a capture needs."""

from collections import Counter
from os import PathLike
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...core.camera import Camera, RigSensor
from ...core.errors import InputError
from ...core.messages import flag
from ...datasets.dump.records import RIG_FORMAT_VERSION, Capture, Class, Identity, identity_color
from ...io.files import content_sha256, file_sha256
from ...io.mesh.linked_files import readable
from ...io.typed_records import convert
from .assets import (
    HookFile,
    ModelSource,
    TextureSet,
    backgrounds_in,
    blend_file,
    hdris_in,
    read_hook,
    textures_in,
)
from .bins import check_bin_names, check_bins, find_prop_files
from .cameras import resolve_cameras
from .classes import (
    SizeBand,
    band_turns,
    check_fit,
    check_sizes,
    check_up_directions,
    entries_of,
    find_models,
    median_size_m,
    size_bands,
    spawn_groups,
)
from .configuration import SpawnGroup, other_keys, stored_form
from .dataset_statistics import match_dataset, measure_dataset
from .loader import REMEDY, find_recipe, names_seed
from .materials import mean_finish
from .model_setup import mesh_reader, prepare_models
from .overrides import Overrides, overridden_recipe
from .scene_variation import (
    sample_layout,
    set_distances,
    with_distances,
    with_layout,
    with_some_props,
    zoomed,
)
from .schema import (
    Recipe,
    Side,
    bounds,
)


class BandPlan(Struct):
    """The recipe as it is fitted to some of the models, which are alike in size and share scenes."""

    recipe: Recipe
    groups: list[SpawnGroup]
    model_size_m: float


class Plan(Struct, kw_only=True):
    source: str
    recipe: Recipe
    camera: Camera
    """Of a rig, the first sensor's."""
    rig: list[RigSensor] = []
    models: list[ModelSource]
    """In a clip, the last is the target."""
    groups: list[SpawnGroup]
    blend: str | None
    hdris: list[str]
    textures: list[TextureSet]
    backgrounds: list[str] = []
    environment_sha256: str
    model_size_m: float
    """The median diagonal of the labelled models."""
    hook: HookFile | None = None
    bands: list[BandPlan] = []
    """Empty, unless the recipe fits itself to models whose sizes are too far apart for one scene."""
    band_turns: list[int] = []
    """Indices into `bands`, which scenes take in this order, over and over."""
    has_seed: bool = True
    """False if neither the recipe nor the options name a seed. It is then 0, until `with_seed` sets it."""

    def with_seed(self, seed: int) -> "Plan":
        bands = [replace(band, recipe=replace(band.recipe, seed=seed)) for band in self.bands]
        return replace(self, recipe=replace(self.recipe, seed=seed), bands=bands, has_seed=True)

    def for_scene(self, number: int) -> "Plan":
        """The plan that this scene is built from: that of its size band, with its own layout and lens."""
        band = BandPlan(self.recipe, self.groups, self.model_size_m)
        if self.bands:
            band = self.bands[self.band_turns[number % len(self.band_turns)]]
        recipe, groups = band.recipe, band.groups
        rng = np.random.default_rng([recipe.seed, number])
        if recipe.layouts:
            # Even the shortest run shows every model.
            is_first = number < max(1, len(self.bands))
            layout = recipe.layouts[0] if is_first else sample_layout(recipe.layouts, rng)
            recipe, groups = with_layout(recipe, groups, list(map(self.is_labelled, groups)), layout)
        camera = zoomed(self.camera, recipe.camera.zoom, rng)
        recipe = with_distances(with_some_props(recipe, rng), camera, band.model_size_m)
        return replace(self, recipe=recipe, groups=groups, camera=camera, model_size_m=band.model_size_m)

    def is_labelled(self, group: SpawnGroup) -> bool:
        return self.models[group.models[0]].label is not None

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the recipe was read."""
        if not self.recipe.randomize_materials:
            return []
        unset = [
            group for group in self.groups if group.material.colors is None and not group.material.preset
        ]
        models = [self.models[index] for group in unset for index in group.models]
        colorless = sum(not model.has_color for model in models)
        if not colorless:
            return []
        return [
            f"{colorless:,} of the {len(self.models):,} models have no colour, so each instance gets a random"
            f" material. If you know what they are made of, say so with {flag('material')}"
        ]

    @property
    def frames_per_scene(self) -> int:
        return self.recipe.frames * len(self.recipe.clip.views if self.recipe.clip else self.cameras)

    @property
    def cameras(self) -> list[Camera]:
        return [sensor.camera for sensor in self.rig] or [self.camera]

    @property
    def requires_targets(self) -> bool:
        """Whether the run is meant to have a labelled instance."""
        return bool(self.recipe.clip) or any(
            group.count[0] for group in self.groups if self.is_labelled(group)
        )

    @property
    def is_rasterized(self) -> bool:
        return self.recipe.render.engine == "raster"

    @property
    def is_one_pinhole(self) -> bool:
        return not self.rig and self.camera.lens is None

    def capture(self) -> Capture:
        """The dump's contract. It names files by their content, so it is the same on every machine."""
        recipe = self.recipe
        environment = stored_form(recipe.environment) | {"files_sha256": self.environment_sha256}
        for key in ("blend", "hdris", "textures"):
            if environment[key]:
                environment[key] = Path(environment[key]).name
        if self.hook:
            environment["hook_sha256"] = self.hook.sha256
        if others := other_keys(recipe):
            environment["other_keys"] = others  # not a new section, which no earlier reader would hash
        camera = stored_form(self.camera) | {
            "policy": CAMERA_POLICY,
            "zones": stored_form(recipe.camera.zones),
        }
        if self.rig:
            camera["rig"] = stored_form(self.rig)
        models = [stored_form(model) | {"path": readable(Path(model.path).name)} for model in self.models]
        groups = [
            stored_form(group) | ({"finish": mean_finish(group.material)} if group.material.preset else {})
            for group in self.groups
        ]
        most_actors = sum(group.count[1] for group in self.groups) + bool(recipe.clip)
        capture = Capture(
            seed=recipe.seed,
            recipe=recipe.name,
            frames_per_scene=self.frames_per_scene,
            camera=camera,
            spawn={"models": models, "groups": groups},
            environment=environment,
            render=stored_form(recipe.render),
            qa=stored_form(recipe.qa),
            bop=stored_form(recipe.bop),
            scenes=recipe.scenes,
            classes=[Class(*item) for item in sorted(self.classes.items())],
            identity=Identity([identity_color(index) for index in range(most_actors)]),
        )
        if recipe.clip:
            capture.clip = stored_form(recipe.clip) | {"target": self.models[-1].label}
        if not self.is_one_pinhole:
            capture.format_version = RIG_FORMAT_VERSION
        capture.config_sha256 = content_sha256(capture.config)
        return capture

    @property
    def classes(self) -> dict[int, str]:
        return {m.label_id: m.label for m in self.models if m.label is not None and m.label_id is not None}


CAMERA_POLICY = "camera_zones_look_at_target"


def make_plan(recipe_name: str | PathLike[str], overrides: Overrides, blender: Path | None = None) -> Plan:
    """`blender` is the installation that reads the model formats which only Blender knows."""
    path = find_recipe(str(recipe_name))
    recipe = overridden_recipe(path, overrides, None)
    _check_names(recipe, path)
    check_bin_names(recipe, path)
    check_up_directions(recipe, path)
    models, members = find_models(recipe, path, blender)

    model_size_m = median_size_m([model for model in models if model.label is not None])
    found = []
    recipes = [recipe]
    if recipe.fit_m is not None:
        check_fit(models)
        found = size_bands(models)
        recipes = [overridden_recipe(path, overrides, band.size_m) for band in found]
    if recipe.clip:
        _check_clip(recipe, path)
    if recipe.like is not None:
        by_band = [[models[index] for index in sorted(band.models)] for band in found] or [models]
        knows_distance = recipe.camera.distance_m is not None
        measured = measure_dataset(Path(recipe.like), by_band, blender, knows_distance=knows_distance)
        sizes_m = [band.size_m for band in found] or [model_size_m]
        for fitted, statistics, size_m in zip(recipes, measured, sizes_m, strict=True):
            match_dataset(fitted, statistics, size_m, keeps_optics=overrides.camera is not None)
    for fitted in recipes:
        _settle_shorthands(fitted)

    recipe = recipes[0]
    groups = spawn_groups(recipe, models, members)
    bands = []
    if len(found) > 1:
        for fitted, band in zip(recipes, found, strict=True):
            bands.append(_band_plan(fitted, band, models, members))
    else:
        check_sizes(recipe, models, members)
    targets = sum(bounds(group.count)[1] for group in recipe.classes)
    if not targets and not recipe.clip:  # a run of negatives
        recipe.qa.min_visible_targets = 0
    if recipe.qa.min_visible_targets > targets and not recipe.clip:
        cause = f"qa.min_visible_targets: a scene has at most {targets} labelled instances"
        raise InputError(path, cause, REMEDY)

    resolution = overrides.resolution
    if resolution is not None:
        resolution = convert(resolution, tuple[Side, Side], Path("--resolution"), "Give WxH")
    camera, rig = resolve_cameras(recipe.camera, path, resolution)
    if recipe.clip and (rig or camera.lens):
        cause = "camera: a clip's cameras are its `views`, and the formats of tracks know only pinholes"
        raise InputError(path, cause, "Leave out `rig`, and set `distortion: []`")

    environment = recipe.environment
    blend = blend_file(environment.blend, path) if environment.blend else None
    hdris, textures = hdris_in(environment.hdris, path), textures_in(environment.textures, path)
    files = [blend, *hdris, *(Path(f) for t in textures for f in (t.color, t.roughness, t.normal) if f)]
    backgrounds = backgrounds_in(environment.backgrounds, path)
    files += backgrounds
    for fitted in recipes:
        files += find_prop_files(fitted, path)

    mesh_of = mesh_reader(blender)
    for planned in bands or [BandPlan(recipe, groups, model_size_m)]:
        check_bins(planned.recipe, models, planned.groups, mesh_of, path)
    prepare_models(models, groups, recipe.recentre, mesh_of)
    return Plan(
        source=str(path),
        recipe=recipe,
        camera=camera,
        rig=rig,
        models=models,
        groups=groups,
        blend=str(blend) if blend else None,
        hdris=[str(file) for file in hdris],
        textures=textures,
        backgrounds=[str(file) for file in backgrounds],
        model_size_m=model_size_m,
        environment_sha256=content_sha256([file_sha256(file) for file in files if file]),
        hook=None if overrides.hook is None else read_hook(Path(overrides.hook)),
        bands=bands,
        band_turns=band_turns(found),
        has_seed=overrides.seed is not None or names_seed(path),
    )


def _settle_shorthands(recipe: Recipe) -> None:
    """Clears the keys that only stand for others, so that a run stores what they came to."""
    if recipe.camera.distance_m is not None:
        set_distances(recipe.camera, recipe.camera.distance_m)
    recipe.camera.distance_m = None
    recipe.like = None


def _check_clip(recipe: Recipe, path: Path) -> None:
    camera = recipe.camera
    given = {
        "camera.zone_order": camera.zone_order != "random",
        "camera.distance_m": camera.distance_m is not None,
        "camera.zoom": camera.zoom != 1,
        "like": recipe.like is not None,
    }
    for key in (key for key, is_given in given.items() if is_given):
        raise InputError(
            path, f"{key}: a clip has views in place of zones", "Leave out that key, or its flag"
        )


def _band_plan(
    recipe: Recipe, band: SizeBand, models: list[ModelSource], members: list[list[int]]
) -> BandPlan:
    shown = [[index for index in entry if index in band.models] for entry in members]
    labelled = [[index for index in entry if models[index].label is not None] for entry in shown]
    check_sizes(recipe, models, labelled)
    groups = spawn_groups(recipe, models, shown)
    most = sum(group.count[1] for group in groups[: len(recipe.classes)] if group.models)
    recipe.qa.min_visible_targets = min(recipe.qa.min_visible_targets, most)
    return BandPlan(recipe, [group for group in groups if group.models], band.size_m)


def _check_names(recipe: Recipe, path: Path) -> None:
    environment = recipe.environment
    for key, items in (
        ("spawn_zones", recipe.spawn_zones),
        ("camera.zones", recipe.camera.zones),
        ("environment.props", environment.props),
        ("clip.views", recipe.clip.views if recipe.clip else []),
    ):
        for name, count in Counter(item.name for item in items).items():
            if count > 1:
                raise InputError(path, f"{key}: the name `{name}` is used {count} times", REMEDY)
    if not recipe.spawn_zones and (recipe.classes or recipe.distractors):
        raise InputError(path, "spawn_zones: at least one zone is needed", REMEDY)
    if not recipe.camera.zones and not recipe.clip:
        raise InputError(path, "camera.zones: at least one zone is needed", REMEDY)
    for index, prop in enumerate(environment.props):
        if prop.chance < 1 and any(zone.inside == prop.name for zone in recipe.spawn_zones):
            raise InputError(path, f"environment.props[{index}].chance: a bin is in every scene", REMEDY)
        if "textures" in prop.surface.pattern and not environment.textures:
            raise InputError(
                path, f"environment.props[{index}].surface: `textures` needs environment.textures", REMEDY
            )
    if environment.backgrounds and not environment.props:
        raise InputError(
            path, "environment.backgrounds: there is no prop to show them", "Add environment.props"
        )
    if recipe.clip and environment.redraw == "view":
        raise InputError(path, "environment.redraw: a clip would flicker with `view`", REMEDY)
    zone_names = [zone.name for zone in recipe.spawn_zones]
    zone_of = {key: group.zone for key, group in entries_of(recipe)}
    zone_of |= {f"environment.clutter[{index}]": one.zone for index, one in enumerate(environment.clutter)}
    for key, wanted in zone_of.items():
        if wanted is not None and wanted not in zone_names:
            raise InputError(path, f"{key}.zone: `{wanted}` is not one of {', '.join(zone_names)}", REMEDY)
    for index, zone in enumerate(recipe.spawn_zones):
        unknown = set(zone.surfaces) - {prop.name for prop in environment.props}
        if unknown and not environment.blend:
            raise InputError(
                path, f"spawn_zones[{index}].surfaces: there is no prop `{min(unknown)}`", REMEDY
            )
        if zone.placement != "free" and not environment.props and not environment.blend:
            raise InputError(
                path,
                f"spawn_zones[{index}]: there is nothing to rest on",
                "Add environment.props or environment.blend",
            )
