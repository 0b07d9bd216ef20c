"""Writers of glTF, 3MF, USD and STEP, for tests that build their own input."""

import base64
import json
import zipfile

import numpy as np

from .model_files import put
from .shapes import step_cylinder


class Gltf:
    """A glTF file with one embedded buffer."""

    def __init__(self):
        self.content = b""
        self.views = []
        self.accessors = []

    def view(self, content):
        self.views.append({"buffer": 0, "byteOffset": len(self.content), "byteLength": len(content)})
        self.content += content + bytes(-len(content) % 4)
        return len(self.views) - 1

    def accessor(self, rows, dtype="<f4", **more):
        rows = np.array(rows, dtype)
        kind = {1: "SCALAR", 16: "MAT4"}.get(rows[0].size, f"VEC{rows[0].size}")
        component = {"<f4": 5126, "<u2": 5123}[dtype]
        accessor = {"bufferView": self.view(rows.tobytes()), "componentType": component, "type": kind}
        self.accessors.append(accessor | {"count": len(rows)} | more)
        return len(self.accessors) - 1

    def save(self, path, primitives, weights=None, **more):
        uri = "data:application/octet-stream;base64," + base64.b64encode(self.content).decode()
        description = {
            "asset": {"version": "2.0"},
            "scene": 0,
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": primitives} | ({"weights": weights} if weights else {})],
            "buffers": [{"byteLength": len(self.content), "uri": uri}],
            "bufferViews": self.views,
            "accessors": self.accessors,
        }
        return put(path, json.dumps(description | more))


def write_3mf(
    path, vertices, faces, unit="millimeter", build='<item objectid="1"/>', color=None, kind="model"
):
    points = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in vertices)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in faces)
    material = (
        f'<basematerials id="5"><base name="a" displaycolor="{color}"/></basematerials>' if color else ""
    )
    properties = 'pid="5" pindex="0"' if color else ""
    package = "http://schemas.openxmlformats.org/package/2006"
    model = "http://schemas.microsoft.com/3dmanufacturing"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(
            "[Content_Types].xml",
            f'<Types xmlns="{package}/content-types"><Default Extension="model"'
            ' ContentType="application/vnd.ms-package.3dmanufacturing-3dmodel+xml"/></Types>',
        )
        file.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{package}/relationships"><Relationship Id="r"'
            f' Target="/3D/3dmodel.model" Type="{model}/2013/01/3dmodel"/></Relationships>',
        )
        file.writestr(
            "3D/3dmodel.model",
            f'<model unit="{unit}" xmlns="{model}/core/2015/02"><resources>{material}'
            f'<object id="1" name="box" type="{kind}" {properties}><mesh><vertices>{points}</vertices>'
            f"<triangles>{triangles}</triangles></mesh></object>"
            '<object id="2"><components><component objectid="1"/></components></object>'
            f"</resources><build>{build}</build></model>",
        )
    return path


def usd_mesh(vertices, faces):
    return (
        f'def Mesh "part" {{\n int[] faceVertexCounts = {[len(face) for face in faces]}\n'
        f" int[] faceVertexIndices = {np.ravel(faces).tolist()}\n"
        f" point3f[] points = {list(map(tuple, np.asarray(vertices).tolist()))}\n"
        ' uniform token subdivisionScheme = "none"\n}\n'
    )


def write_usd(path, body):
    return put(
        path, f'#usda 1.0\n(\n upAxis = "Z"\n defaultPrim = "Root"\n)\ndef Xform "Root" {{\n{body}}}\n'
    )


def step_polyhedron(vertices, faces):
    """An OpenCASCADE solid with these flat faces."""
    from OCP.BRepBuilderAPI import BRepBuilderAPI_MakeFace, BRepBuilderAPI_MakePolygon, BRepBuilderAPI_Sewing
    from OCP.gp import gp_Pnt
    from OCP.ShapeFix import ShapeFix_Solid
    from OCP.TopoDS import TopoDS

    sewing = BRepBuilderAPI_Sewing()
    for face in faces:
        outline = BRepBuilderAPI_MakePolygon(*(gp_Pnt(*vertices[corner]) for corner in face), True)
        sewing.Add(BRepBuilderAPI_MakeFace(outline.Wire()).Face())
    sewing.Perform()
    return ShapeFix_Solid().SolidFromShell(TopoDS.Shell(sewing.SewedShape()))


def write_step(path, parts, linked=False):
    """An assembly of (name, solid, linear colour or None, shifts). With `linked`, each part is a file."""
    from OCP.gp import gp_Trsf, gp_Vec
    from OCP.Quantity import Quantity_Color, Quantity_TOC_RGB
    from OCP.STEPCAFControl import STEPCAFControl_Writer
    from OCP.STEPControl import STEPControl_AsIs
    from OCP.TCollection import TCollection_ExtendedString
    from OCP.TDataStd import TDataStd_Name
    from OCP.TDocStd import TDocStd_Document
    from OCP.TopLoc import TopLoc_Location
    from OCP.XCAFDoc import XCAFDoc_ColorSurf, XCAFDoc_DocumentTool

    document = TDocStd_Document(TCollection_ExtendedString("XmlXCAF"))
    shapes = XCAFDoc_DocumentTool.ShapeTool_s(document.Main())
    assembly = shapes.NewShape()
    for name, solid, color, shifts in parts:
        label = shapes.AddShape(solid, False)
        TDataStd_Name.Set_s(label, TCollection_ExtendedString(name))
        if color:
            colors = XCAFDoc_DocumentTool.ColorTool_s(document.Main())
            colors.SetColor(label, Quantity_Color(*color, Quantity_TOC_RGB), XCAFDoc_ColorSurf)
        for shift in shifts:
            motion = gp_Trsf()
            motion.SetTranslation(gp_Vec(*shift))
            shapes.AddComponent(assembly, label, TopLoc_Location(motion))
    shapes.UpdateAssemblies()
    writer = STEPCAFControl_Writer()
    writer.Transfer(document, STEPControl_AsIs, *[""] * linked)
    writer.Write(str(path))
    return path


def step_cone(seam_error):
    """The text of a STEP file: a cone from a radius of 40 mm to one of 16 mm, 24 mm high, with both lids."""
    start, _, _ = step_cylinder(40, 24).partition("#20=")
    return start + (
        "#20=MANIFOLD_SOLID_BREP('',#21); #21=CLOSED_SHELL('',(#22,#23,#24));\n"
        "#22=ADVANCED_FACE('',(#25),#60,.T.); #23=ADVANCED_FACE('',(#27),#61,.F.);\n"
        "#24=ADVANCED_FACE('',(#28),#62,.T.); #25=FACE_OUTER_BOUND('',#30,.T.);\n"
        "#27=FACE_BOUND('',#32,.T.); #28=FACE_BOUND('',#33,.T.);\n"
        "#30=EDGE_LOOP('',(#34,#38,#35,#39)); #32=EDGE_LOOP('',(#36)); #33=EDGE_LOOP('',(#37));\n"
        "#34=ORIENTED_EDGE('',*,*,#40,.T.); #35=ORIENTED_EDGE('',*,*,#41,.F.);\n"
        "#36=ORIENTED_EDGE('',*,*,#40,.F.); #37=ORIENTED_EDGE('',*,*,#41,.T.);\n"
        "#38=ORIENTED_EDGE('',*,*,#70,.T.); #39=ORIENTED_EDGE('',*,*,#70,.F.);\n"
        "#40=EDGE_CURVE('',#42,#42,#44,.T.); #41=EDGE_CURVE('',#43,#43,#45,.T.);\n"
        "#42=VERTEX_POINT('',#52); #43=VERTEX_POINT('',#53);\n"
        "#44=CIRCLE('',#46,40.); #45=CIRCLE('',#47,16.);\n"
        "#46=AXIS2_PLACEMENT_3D('',#50,#54,#55); #47=AXIS2_PLACEMENT_3D('',#51,#54,#55);\n"
        "#48=AXIS2_PLACEMENT_3D('',#50,#56,#55); #56=DIRECTION('',(0.,0.,-1.));\n"
        "#50=CARTESIAN_POINT('',(0.,0.,0.)); #51=CARTESIAN_POINT('',(0.,0.,24.));\n"
        "#52=CARTESIAN_POINT('',(40.,0.,0.)); #53=CARTESIAN_POINT('',(16.,0.,24.));\n"
        "#54=DIRECTION('',(0.,0.,1.)); #55=DIRECTION('',(-1.,0.,0.));\n"
        f"#60=CONICAL_SURFACE('',#48,40.,{np.pi / 4}); #61=PLANE('',#46); #62=PLANE('',#47);\n"
        "#70=EDGE_CURVE('',#42,#43,#71,.T.); #71=LINE('',#52,#72); #72=VECTOR('',#73,1.);\n"
        f"#73=DIRECTION('',({-(0.5**0.5)},{seam_error:.1E},{0.5**0.5}));\n"
        "ENDSEC;\nEND-ISO-10303-21;\n"
    )
