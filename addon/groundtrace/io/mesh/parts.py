"""The named parts of a model file, and their stored form in the cache."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.material import Material
from ...core.mesh import Mesh
from ...core.poses import Floats
from ..cache import cached
from ..files import file_sha256

_READER_VERSION = b"3"  # raise it when a reader would give another result for the same file


@dataclass(frozen=True)
class Part:
    name: str
    """The copies of one body in an assembly have the same."""
    mesh: Mesh
    model_from_part: Floats = field(default_factory=lambda: np.eye(4))


def encode_parts(parts: Sequence[Part], linked: Sequence[Path] = ()) -> bytes:
    """An .npz file, which also holds the hashes of the `linked` files. What parts share is stored once."""
    arrays: dict[str, Any] = {}
    records: dict[str, Any] = {}

    def stored(value: Any) -> Any:
        key = str(id(value))
        if isinstance(value, np.ndarray):
            arrays[key] = value
            return {"array": key}
        if isinstance(value, Part | Mesh | Material):
            records[key] = {item.name: stored(getattr(value, item.name)) for item in fields(value)}
            return {type(value).__name__: key}
        return list(map(stored, value)) if isinstance(value, list | tuple) else value

    hashes = {str(file): file_sha256(file) for file in linked}
    index = {"parts": stored(list(parts)), "records": records, "linked": hashes}
    has_textures = any(array.ndim == 3 for array in arrays.values())
    content = io.BytesIO()
    (np.savez_compressed if has_textures else np.savez)(content, index=json.dumps(index).encode(), **arrays)
    return content.getvalue()


def _decode_parts(content: bytes) -> list[Part]:
    arrays = dict(np.load(io.BytesIO(content)))
    index = json.loads(arrays["index"].item())
    kinds = {kind.__name__: kind for kind in (Part, Mesh, Material)}

    def restored(value: Any) -> Any:
        if not isinstance(value, dict):
            return tuple(map(restored, value)) if isinstance(value, list) else value
        ((kind, key),) = value.items()
        if key not in arrays:
            arrays[key] = kinds[kind](
                **{name: restored(item) for name, item in index["records"][key].items()}
            )
        return arrays[key]

    return list(restored(index["parts"]))


def cached_parts(inputs: Sequence[bytes], read: Callable[[], bytes]) -> list[Part]:
    """The parts that `read` encodes. It is called again only after an input or a linked file has changed."""

    def is_current(content: bytes) -> bool:
        linked = json.loads(np.load(io.BytesIO(content))["index"].item())["linked"]
        return all(Path(file).is_file() and file_sha256(Path(file)) == sha for file, sha in linked.items())

    return _decode_parts(cached("models", [_READER_VERSION, *inputs], read, is_current))


def with_unique_names(parts: Sequence[Part]) -> list[Part]:
    """Numbers the names that parts of different shapes share: `rib_1` and `rib_2`."""
    shapes: dict[str, list[Mesh]] = {}
    numbers = []
    for part in parts:
        known = shapes.setdefault(part.name, [])
        if not any(map(part.mesh.same_shape, known)):
            known.append(part.mesh)
        numbers.append(1 + [part.mesh.same_shape(mesh) for mesh in known].index(True))
    return [
        replace(part, name=f"{part.name}_{number}") if len(shapes[part.name]) > 1 else part
        for part, number in zip(parts, numbers, strict=True)
    ]
