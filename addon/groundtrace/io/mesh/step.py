"""Turning a STEP file's exact surfaces into triangles, with OpenCASCADE."""

import codecs
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError, SetupError
from ...core.material import Material
from ...core.mesh import Mesh, concatenate
from ..files import read_bytes
from .linked_files import require_linked
from .parts import Part, cached_parts, encode_parts, with_unique_names

SUFFIXES = (".step", ".stp")
# No triangle strays further from the true surface than this share of its part's size: 0.02 mm in 100 mm.
_CHORD_SHARE = 2e-4
_CHORD_ANGLE_RAD = 0.35
_AREA_TOLERANCE = 0.01
_DOCUMENT = re.compile(rb"(?:DOCUMENT_FILE|EXTERNAL_IDENTIFICATION_ASSIGNMENT)\s*\(\s*'([^']+)'")
_TEXT_OR_COMMENT = re.compile(rb"'[^']*'|/\*.*?\*/", re.DOTALL)
_ENTITY = re.compile(rb"#(\d+)\s*=\s*(\w*)([^;]*);")
_REFERENCE = re.compile(rb"#(\d+)")
_REMEDY = "Export it again, with its solids"


def _files(path: Path) -> dict[Path, bytes]:
    """The file and all that it links to. In their contents, the links are `0.step`, `1.step` and so on."""
    files = [path.resolve()]
    contents = {}
    for file in files:
        content = read_bytes(file).removeprefix(codecs.BOM_UTF8)
        if b"END-ISO-10303-21" not in content:
            raise InputError(file, "it is not a STEP file, or it is cut short", "Export it again")
        for written in dict.fromkeys(_DOCUMENT.findall(content)):
            name = re.sub(r"\\X2\\(\w+)\\X0\\|[\r\n]", _unescaped, written.decode(errors="surrogateescape"))
            if name.lower().endswith(SUFFIXES):
                linked = require_linked(name, file).resolve()
                if linked not in files:
                    files.append(linked)
                content = content.replace(b"'%s'" % written, b"'%d.step'" % files.index(linked))
        contents[file] = content
    return contents


def _unescaped(escape: re.Match[str]) -> str:
    return bytes.fromhex(escape[1] or "").decode("utf-16-be")


def linked_files(path: Path) -> list[Path]:
    return list(_files(path))[1:]


def read_step(path: Path) -> list[Part]:
    """Each body where the assembly places it, in millimetres whatever unit the file names.

    The triangles are cached, which is also how a Blender that lacks the library gets them.
    """
    files = _files(path)
    return cached_parts([b"step", *files.values()], lambda: encode_parts(_convert(files, path)))


def _declared_faces(content: bytes, path: Path) -> int:
    """How many faces the file's shapes have. OpenCASCADE would pass over one that is not defined."""
    entities = {number: rest for number, *rest in _ENTITY.findall(_TEXT_OR_COMMENT.sub(b"", content))}
    waiting = [number for number, (kind, _) in entities.items() if kind.endswith(b"SHAPE_REPRESENTATION")]
    reached = set(waiting)
    for number in waiting:
        if number not in entities:
            raise InputError(path, f"it is damaged: entity #{number.decode()} is missing", _REMEDY)
        new = set(_REFERENCE.findall(entities[number][1])) - reached
        reached |= new
        waiting += new
    return sum(entities[number][0] in (b"ADVANCED_FACE", b"FACE_SURFACE") for number in reached)


def _convert(files: dict[Path, bytes], path: Path) -> list[Part]:
    declared = sum(_declared_faces(content, file) for file, content in files.items())
    document = _open_document(list(files.values()), path)

    from OCP.TDataStd import TDataStd_Name
    from OCP.XCAFPrs import XCAFPrs_DocumentExplorer, XCAFPrs_DocumentExplorerFlags_OnlyLeafNodes

    parts = []
    faces_read: set[Any] = set()
    materials: dict[tuple[float, ...], Material] = {}
    leaves = XCAFPrs_DocumentExplorer(document, XCAFPrs_DocumentExplorerFlags_OnlyLeafNodes)
    while leaves.More():
        node = leaves.Current()
        attribute = TDataStd_Name()
        if node.RefLabel.IsAttribute(TDataStd_Name.GetID_s()):  # finding one that is not there crashes
            node.RefLabel.FindAttribute(TDataStd_Name.GetID_s(), attribute)
        name = attribute.Get().ToExtString().strip() or "body"
        placement = node.Location.Transformation()
        model_from_part = np.eye(4)
        model_from_part[:3] = [[placement.Value(row, column) for column in (1, 2, 3, 4)] for row in (1, 2, 3)]
        bodies = list(_bodies(node, faces_read, materials, f"{path}: {name}"))
        if not bodies:
            _require_no_other_format(files, path)
        parts += [Part(name, body, model_from_part) for body in bodies]
        leaves.Next()
    if len(faces_read) < declared:
        raise InputError(path, f"only {len(faces_read):,} of its {declared:,} faces can be read", _REMEDY)
    if not parts:
        _require_no_other_format(files, path)
        raise InputError(path, "no surface can be read from it", _REMEDY)
    return with_unique_names(parts)


def _require_no_other_format(files: dict[Path, bytes], path: Path) -> None:
    """A part without a shape is a datum or a sketch, unless the file links to another format."""
    for content in files.values():
        for name in _DOCUMENT.findall(content):
            if b"." in name and not name.endswith(b".step"):
                cause = f"a part is in {name.decode(errors='replace')}, which is not STEP"
                raise InputError(path, cause, "Export the assembly as one STEP file")


def _open_document(contents: list[bytes], path: Path) -> Any:
    try:
        from OCP.IFSelect import IFSelect_RetDone
        from OCP.Message import Message
        from OCP.STEPCAFControl import STEPCAFControl_Reader
        from OCP.TCollection import TCollection_ExtendedString
        from OCP.TDocStd import TDocStd_Document
    except ImportError:
        remedy = "Run `pip install cadquery-ocp-novtk`"
        raise SetupError(path, "reading STEP needs OpenCASCADE", remedy) from None
    Message.DefaultMessenger_s().ChangePrinters().Clear()  # its remarks would spoil a command's JSON
    document = TDocStd_Document(TCollection_ExtendedString("XmlXCAF"))
    reader = STEPCAFControl_Reader()
    with tempfile.TemporaryDirectory(prefix="groundtrace-") as folder:
        for number, content in enumerate(contents):
            Path(folder, f"{number}.step").write_bytes(content)
        if reader.ReadFile(str(Path(folder, "0.step"))) != IFSelect_RetDone:
            raise InputError(path, "no surface can be read from it, as it cannot be parsed", _REMEDY)
        reader.Transfer(document)
    return document


def _bodies(
    node: Any, faces_read: set[Any], materials: dict[tuple[float, ...], Material], where: str
) -> Iterator[Mesh]:
    """Each solid of one part in its own frame, and then its other faces as one more."""
    from OCP.BRepGProp import BRepGProp
    from OCP.GProp import GProp_GProps
    from OCP.RWMesh import RWMesh_FaceIterator
    from OCP.TopAbs import TopAbs_FACE, TopAbs_SOLID
    from OCP.TopLoc import TopLoc_Location
    from OCP.XCAFDoc import XCAFDoc_ShapeTool

    shape = XCAFDoc_ShapeTool.GetShape_s(node.RefLabel).Located(TopLoc_Location())
    if not any(_shapes_in(shape, TopAbs_FACE)):
        return
    _tessellate(shape)
    solids = list(_shapes_in(shape, TopAbs_SOLID))
    solid_of = {hash(face): n for n, solid in enumerate(solids) for face in _shapes_in(solid, TopAbs_FACE)}

    patches: dict[int, list[Mesh]] = defaultdict(list)
    exact_area = GProp_GProps()
    BRepGProp.SurfaceProperties_s(shape, exact_area)
    faces = RWMesh_FaceIterator(node.RefLabel, TopLoc_Location(), True, node.Style)
    while faces.More():
        points = [faces.NodeTransformed(i).Coord() for i in range(1, faces.NbNodes() + 1)]
        triangles = [faces.TriangleOriented(i).Get() for i in range(1, faces.NbTriangles() + 1)]
        patch = Mesh(np.array(points), np.array(triangles) - 1)
        if faces.HasFaceColor():
            rgb = faces.FaceColor().GetRGB()
            color = (rgb.Red(), rgb.Green(), rgb.Blue())
            patch = replace(patch, materials=(materials.setdefault(color, Material(base_color=color)),))
        patches[solid_of.get(hash(faces.Face()), len(solids))].append(patch)
        faces.Next()
    faces_read.update(face.TShape() for face in _shapes_in(shape, TopAbs_FACE))

    area = sum(patch.areas.sum() for body in patches.values() for patch in body)
    if abs(area - exact_area.Mass()) > _AREA_TOLERANCE * exact_area.Mass():
        cause = f"its triangles cover {area / exact_area.Mass():.0%} of its faces, so some are damaged"
        raise InputError(where, cause, _REMEDY)
    yield from map(_stitched, patches.values())


def _tessellate(shape: Any) -> None:
    from OCP.Bnd import Bnd_Box
    from OCP.BRep import BRep_Builder, BRep_Tool
    from OCP.BRepBndLib import BRepBndLib
    from OCP.BRepBuilderAPI import BRepBuilderAPI_NurbsConvert
    from OCP.BRepMesh import BRepMesh_IncrementalMesh
    from OCP.TopAbs import TopAbs_FACE
    from OCP.TopLoc import TopLoc_Location
    from OCP.TopoDS import TopoDS

    box = Bnd_Box()
    BRepBndLib.AddOptimal_s(shape, box, False)
    chord = _CHORD_SHARE * box.SquareExtent() ** 0.5
    BRepMesh_IncrementalMesh(shape, chord, False, _CHORD_ANGLE_RAD)
    for face in map(TopoDS.Face, _shapes_in(shape, TopAbs_FACE)):
        if BRep_Tool.Triangulation_s(face, TopLoc_Location()) is None:
            # The mesher gives up on a cone whose seam has a rounding error, but not on the same as NURBS.
            twin = TopoDS.Face(BRepBuilderAPI_NurbsConvert(face.Located(TopLoc_Location()), True).Shape())
            BRepMesh_IncrementalMesh(twin, chord, False, _CHORD_ANGLE_RAD)
            BRep_Builder().UpdateFace(face, BRep_Tool.Triangulation_s(twin, TopLoc_Location()))


def _shapes_in(shape: Any, kind: Any) -> Iterator[Any]:
    from OCP.TopExp import TopExp_Explorer

    explorer = TopExp_Explorer(shape, kind)
    while explorer.More():
        yield explorer.Current().Oriented(explorer.Current().Orientation())  # a copy: the next step reuses it
        explorer.Next()


def _stitched(patches: list[Mesh]) -> Mesh:
    """Joins the faces of each colour along their edges."""
    by_material = defaultdict(list)
    for patch in patches:
        by_material[patch.materials].append(patch)
    return concatenate([concatenate(group).without_repeats() for group in by_material.values()])
