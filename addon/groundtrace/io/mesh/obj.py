"""Reading OBJ and its MTL files.

trimesh would fill the notch of a concave polygon, and count negative indices from the file's end.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.material import Material, Pixels, scaled_normal_map
from ...core.mesh import Mesh
from ...core.poses import Floats
from ..files import read_bytes
from ..images import read_texture
from .linked_files import find_linked, readable, require_linked
from .parts import Part, cached_parts, encode_parts
from .triangulation import triangulate

_STATEMENT = re.compile(rb"^[ \t]*(?:(v[tn]?|f|surf)[ \t]+([^#\n]*)|usemtl(.*))", re.MULTILINE)
_CONTINUED_LINE = re.compile(rb"^([^#\n]*)\\\n", re.MULTILINE)  # a comment may end with a Windows folder
_LIBRARY = re.compile(rb"mtllib(?<![^\s]mtllib)(?<!# mtllib)[ \t]+(\S.*)")
_MAP = re.compile(r"(?P<options>(?:-\w+(?:\s+(?:[-+\d.e]+|on|off|sphere|[rgbmlz]))+\s+)*)(?P<name>.*)")
_TEXTURE_OF_MAP = {
    "map_kd": "base_color_texture",
    "map_ke": "emission_texture",
    "map_pm": "metallic_texture",
    "map_pr": "roughness_texture",
    "map_ns": "roughness_texture",  # as Blender writes it
    "map_refl": "metallic_texture",
    "map_d": "alpha_texture",
    **dict.fromkeys(("norm", "map_bump", "bump"), "normal_texture"),
}
_REFLECTIVE_MODELS = (3, 5, 6, 8)  # the values of `illum` under which Ka is how metallic it is
_BUMP_HEIGHT_PX = 4
_NO_MATERIAL = ("", "none", "(null)", "default")  # what exporters write for faces that have none


def _content(path: Path) -> bytes:
    """Names stay bytes, since OBJ has no encoding."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(path, "it is UTF-16 text", "Save the file as UTF-8")
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return _CONTINUED_LINE.sub(rb"\1 ", content) if b"\\\n" in content else content


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape").strip()


def read_obj(path: Path, appearance: bool) -> list[Mesh]:
    """One mesh for each material."""
    content = _content(path)
    parts = cached_parts([b"obj", content], lambda: encode_parts(_parse(content)))
    if not appearance:
        return [part.mesh for part in parts]
    libraries, missing = _libraries(path, content)
    if missing:
        cause = f"it needs {missing[0]}, which does not exist"
        raise InputError(path, cause, "Put that beside this file, or delete the `mtllib` line")
    definitions: dict[str, tuple[Path, dict[str, str]]] = {}
    for library in libraries:
        statements: dict[str, str] = {}
        for keyword, rest in _statements(library):
            if keyword == "newmtl":
                definitions[rest] = library, (statements := {})
            statements[keyword] = rest
    if len(definitions) == 1 and [part.name for part in parts] == [""]:  # scans often have no `usemtl`
        definitions[""] = next(iter(definitions.values()))
    for part in parts:
        if libraries and part.name not in definitions and part.name.lower() not in _NO_MATERIAL:
            cause = f"its material `{readable(part.name)}` is not in {libraries[0].name}"
            raise InputError(path, cause, "Add it there, or delete the `usemtl` line")
    textures: dict[Path, Pixels] = {}
    return [
        _with_material(part.mesh, *definitions[part.name], textures)
        if part.name in definitions
        else part.mesh
        for part in parts
    ]


def _parse(content: bytes) -> list[Part]:
    """The faces of each material, under its name."""
    statements = _STATEMENT.findall(content)
    kinds = np.array([statement[0] for statement in statements], dtype="S4")
    if (kinds == b"surf").any():
        raise ValueError("it has free-form surfaces, which are not read")

    def rows(kind: bytes) -> list[bytes]:
        return [statements[index][1] for index in np.flatnonzero(kinds == kind).tolist()]

    is_face = kinds == b"f"
    if not is_face.any():
        return []
    corner_counts = np.array([len(row.split()) for row in rows(b"f")])
    words = (
        b"/0/0\n".join([*b" ".join(rows(b"f")).split(), b""]).replace(b"//", b"/0/").replace(b"//", b"/0/")
    )
    numbers = np.loadtxt(io.BytesIO(words), dtype=np.int64, delimiter="/", usecols=range(3), ndmin=2)

    def per_corner(column: int, kind: bytes, count: int) -> Any:
        """Indices from 0, and -1 where a corner has none. A negative number counts back from its face."""
        so_far = np.repeat(np.cumsum(kinds == kind)[is_face], corner_counts)
        indices = np.where(numbers[:, column] < 0, so_far + numbers[:, column], numbers[:, column] - 1)
        if indices.max() >= count or (indices[(numbers[:, column] != 0) | (kind == b"v")] < 0).any():
            raise ValueError(f"a face refers to a vertex that does not exist (`{kind.decode()}`)")
        return indices

    points, colors = np.hsplit(_table(rows(b"v"), 6), 2)
    if np.nan_to_num(colors).max(initial=0) < 2:  # some programs count to 255
        colors *= 255
    corners = per_corner(0, b"v", len(points))
    uv = _table(rows(b"vt"), 2)
    normals = _table(rows(b"vn"), 3)
    # A row is added for the index -1. Some programs refer to UV coordinates or normals, and write none.
    uv = np.nan_to_num(np.vstack([uv, [0, 0]]))[per_corner(1, b"vt", len(uv))] if len(uv) else None
    normals = np.vstack([normals, [np.nan] * 3])[per_corner(2, b"vn", len(normals))] if len(normals) else None

    triangles = triangulate(points, corners, corner_counts)
    names = ["", *(_text(statements[index][2]) for index in np.flatnonzero(kinds == b""))]
    distinct_names, name_numbers = np.unique(names, return_inverse=True)
    material_of_corner = np.repeat(name_numbers[np.cumsum(kinds == b"")[is_face]], corner_counts)
    material_of_triangle = material_of_corner[triangles[:, 0]]
    parts = []
    for number in np.unique(material_of_triangle):
        own = triangles[material_of_triangle == number].ravel()
        attributes = {"uv": None if uv is None else uv[own]}
        if normals is not None and np.isfinite(normals[own]).all():
            attributes["normals"] = normals[own]
        if np.isfinite(colors[corners[own], 2]).any():
            attributes["colors"] = np.rint(np.nan_to_num(colors[corners[own]], nan=255).clip(0, 255)).astype(
                "u1"
            )
        parts.append(Part(str(distinct_names[number]), Mesh.from_corners(points, corners[own], **attributes)))
    return parts


def _table(rows: list[bytes], width: int) -> Any:
    """The first numbers of each row, and NaN where it has fewer."""
    if not rows:
        return np.empty((0, width))
    text = (b" nan" * width + b"\n").join([*rows, b""])
    return np.loadtxt(io.BytesIO(text), usecols=range(width), ndmin=2)


def _libraries(path: Path, content: bytes) -> tuple[list[Path], list[str]]:
    """The material files that were found, and the names of those that were not."""
    found = []
    missing = []
    for line in map(_text, _LIBRARY.findall(content)):
        # The line holds one name with spaces in it, or several names.
        is_several = not find_linked(line, path.parent) and line.lower().count(".mtl") > 1
        for name in line.split() if is_several else [line]:
            if library := find_linked(name, path.parent):
                found.append(library)
            else:
                missing.append(name)
    # People rename an OBJ and its material file together, and leave the name inside as it was.
    if not found and (library := find_linked(f"{path.stem}.mtl", path.parent)):
        return [library], []
    return found, missing


def _statements(library: Path) -> Iterator[tuple[str, str]]:
    for line in _content(library).split(b"\n"):
        keyword, rest, *_ = [*line.split(maxsplit=1), b"", b""]
        if rest or keyword == b"newmtl":
            yield _text(keyword).lower(), _text(rest)


def _split_map(statement: str) -> tuple[str, dict[str, list[str]]]:
    """The file's name, and the values of each option."""
    found = _MAP.match(statement)
    assert found
    options = (option.split() for option in re.split(r"(?:^|\s)-(?=[a-z])", found["options"])[1:])
    return found["name"], {name: values for name, *values in options}


def linked_files(path: Path) -> tuple[list[Path], list[Path]]:
    """The material files, each followed by its colour textures; and the other maps."""
    color_files = []
    other_maps: list[Path] = []
    for library in _libraries(path, _content(path))[0]:
        color_files.append(library)
        for keyword, rest in _statements(library):
            is_map = keyword.startswith("map_") or keyword in ("bump", "refl")
            if is_map and (texture := find_linked(_split_map(rest)[0], library.parent)):
                (color_files if keyword == "map_kd" else other_maps).append(texture)
    return color_files, other_maps


def _numbers(words: list[str], default: tuple[float, ...]) -> Floats:
    given = [float(word) for word in words[: len(default)]]
    return np.array([*given, *default[len(given) :]])


def _with_material(
    mesh: Mesh, library: Path, statements: dict[str, str], textures: dict[Path, Pixels]
) -> Mesh:
    """Phong's values are converted as Blender converts them. A map replaces its value."""

    def rgb(keyword: str, default: float) -> Floats:
        words = statements.get(keyword, str(default)).partition("#")[0].split()
        return _numbers(words, (float(words[0]),) * 3)

    metallic = rgb("ka", 1).mean() if rgb("illum", 2)[0] in _REFLECTIVE_MODELS else 0
    roughness = 1 - np.sqrt(rgb("ns", 250)[0].clip(0, 1000) / 1000)
    values: dict[str, Any] = {
        "base_color": tuple(rgb("kd", 0.8).clip(0, 1).tolist()),
        "emission": tuple(rgb("ke", 0).tolist()),
        "metallic": float(rgb("pm", metallic)[0].clip(0, 1)),
        "roughness": float(rgb("pr", roughness)[0]),
        "specular": float(rgb("ks", 0.5).mean()),
        "alpha": float(rgb("d", 1)[0].clip(0, 1)),
        "ior": max(1.0, float(rgb("ni", 1.5)[0])),
    }
    placements = set()
    for keyword, texture in _TEXTURE_OF_MAP.items():
        if keyword not in statements or texture in values:
            continue
        name, options = _split_map(statements[keyword])
        file = require_linked(name, library)
        if file not in textures:
            textures[file] = read_texture(file)
        values[texture] = _map_pixels(textures[file], texture, _numbers(options.get("bm", []), (1,))[0])
        placements.add((*_numbers(options.get("s", []), (1, 1)), *_numbers(options.get("o", []), (0, 0))))
        if (value := texture.removesuffix("_texture")) in values:
            values[value] = (1.0, 1.0, 1.0) if isinstance(values[value], tuple) else 1.0
    if len(placements) > 1:
        cause = f"the maps of {statements['newmtl']} differ in scale or offset"
        raise InputError(library, cause, "Bake them to one UV map")
    for placement in placements:
        uv = np.zeros((len(mesh.vertices), 2)) if mesh.uv is None else mesh.uv
        mesh = replace(mesh, uv=uv * placement[:2] + placement[2:])
    if "base_color_texture" in values:
        mesh = replace(mesh, colors=None)
    elif mesh.colors is not None:
        values["base_color"] = (1.0, 1.0, 1.0)
    return replace(mesh, materials=(Material(**values),))


def _map_pixels(rgba: Pixels, texture: str, strength: float) -> Pixels | None:
    if texture == "alpha_texture":  # the colour texture again, or a grey image
        is_grey = (rgba[..., 0] == rgba[..., 1]).all()
        alpha = rgba[..., 0] if is_grey and rgba[..., 3].min() == 255 else rgba[..., 3]
        return alpha.copy() if alpha.min() < 255 else None
    if texture in ("metallic_texture", "roughness_texture"):
        return rgba[..., 0].copy()
    if texture != "normal_texture":
        return rgba[..., :3].copy()
    if (rgba[..., 0] != rgba[..., 2]).any():
        return scaled_normal_map(rgba[..., :3].copy(), strength)
    heights = np.pad(rgba[..., 0], 1, mode="wrap") * np.float32(strength * _BUMP_HEIGHT_PX / 255)
    down, right = (slope[1:-1, 1:-1] for slope in np.gradient(heights))
    normals = np.dstack([-right, down, np.ones_like(down)])
    return np.rint(127.5 * (normals / np.linalg.norm(normals, axis=2, keepdims=True) + 1)).astype(np.uint8)
