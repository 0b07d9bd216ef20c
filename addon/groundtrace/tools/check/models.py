"""Checks a dataset's models themselves: their origins, and the symmetries declared for them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...core.errors import InputError
from ...core.mesh import Mesh, has_far_origin, origin_distance
from ...datasets.bop.models import INFO_NAME, MeshFile, Models
from ...models.symmetries import Symmetries, false_symmetries
from ..findings import CheckResult, Finding, finding
from .bop import relative

# The labels' pass reads models in this unit unless told otherwise, and a process reads each only once.
_USUAL_METRES_PER_UNIT = 0.001


def check_models(models: Models, root: Path) -> CheckResult:
    """A mesh is read only if it has symmetries to test, or no declared box."""
    result = CheckResult()
    with suppress(InputError):  # a damaged models_info.json is reported with the labels
        for obj_id in sorted(models.files.keys() | models.info.keys()):
            result.findings += _origin_findings(models, obj_id, root)
            result.findings += _symmetry_findings(models, obj_id, root)
    return result


def _mesh(models: Models, obj_id: int) -> Mesh | None:
    """In the file's unit. A missing or damaged mesh is reported where a pose needs it."""
    try:
        return (
            MeshFile(models.file(obj_id), _USUAL_METRES_PER_UNIT).load_m().scaled(1 / _USUAL_METRES_PER_UNIT)
        )
    except InputError:
        return None


def _origin_findings(models: Models, obj_id: int, root: Path) -> Iterator[Finding]:
    shape = models.declared_box(obj_id) or _mesh(models, obj_id)
    if shape and has_far_origin(shape.bounds):
        yield finding(
            "far-origin",
            relative(models.files.get(obj_id, models.folder / INFO_NAME), root),
            f"object {obj_id} lies {origin_distance(shape.bounds):.1f} times its size from its origin,"
            " which distorts errors of translation and can break VSD",
        )


def _symmetry_findings(models: Models, obj_id: int, root: Path) -> Iterator[Finding]:
    path = relative(models.folder / INFO_NAME, root)
    try:
        symmetries = Symmetries.from_bop(models.info.get(obj_id, {}), path, f"object {obj_id}")
    except InputError as error:
        yield finding("false-symmetry", path, error.cause)
        return
    if symmetries and (mesh := _mesh(models, obj_id)):
        for fault in false_symmetries(mesh, symmetries):
            yield finding("false-symmetry", path, f"object {obj_id}: {fault}")
