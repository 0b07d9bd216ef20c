"""Shapes whose symmetries and sizes are known from how they are made."""

import os
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import KDTree

from groundtrace.core.mesh import Mesh, diameter
from groundtrace.core.poses import transform
from groundtrace.io.mesh.model_files import read_mesh

from .paths import DATA, LMO

CAD = DATA / "cad"
# T-LESS's CAD models with their models_info.json. Their licence keeps them out of this repository.
TLESS = Path(os.environ.get("GROUNDTRACE_TLESS") or LMO.with_name("tless_models"))


def part(name):
    """One of the sheet-metal parts or the tote, in millimetres."""
    return read_mesh(CAD / f"{name}.stl")


def as_mesh(*parts):
    joined = trimesh.util.concatenate(parts)
    return Mesh(np.array(joined.vertices), np.array(joined.faces))


def box(size, at=(0, 0, 0)):
    return trimesh.creation.box(size).apply_translation(at)


def toothed(teeth, *, hub=False):
    """A star-shaped plate about z. A hub on one side takes away its flips."""
    turns = np.arange(2 * teeth) * np.pi / teeth
    radii = np.resize([50, 38], 2 * teeth)
    outline = np.vstack([np.column_stack([radii * np.cos(turns), radii * np.sin(turns)]), [0, 0]])
    fan = [(2 * teeth, corner, (corner + 1) % (2 * teeth)) for corner in range(2 * teeth)]
    plate = trimesh.creation.extrude_triangulation(outline, fan, 12)
    hubs = [trimesh.creation.cylinder(22, 30, sections=64).apply_translation((0, 0, 27))] if hub else []
    return as_mesh(plate, *hubs)


def worst_deviation(mesh, symmetries):
    """By trimesh's sampler and a plain point cloud, whose gaps add a little to it."""
    cloud = trimesh.sample.sample_surface(trimesh.Trimesh(mesh.vertices, mesh.faces), 150_000, seed=1)[0]
    tree = KDTree(cloud, balanced_tree=False)
    motions = [motion for _, motions in symmetries.named_motions(4) for motion in motions]
    distances = [tree.query(transform(motion, cloud[:4000]))[0] for motion in motions]
    return np.quantile(distances, 0.95, axis=1).max() / diameter(mesh)


def step_cylinder(radius, height, base=(0, 0, 0), prefix=".MILLI."):
    """The text of a STEP file: a solid cylinder along z, made of exact surfaces, in (prefix) metres."""
    x, y, z = map(float, base)
    radius = float(radius)
    top = z + height
    entities = f"""
        #1=APPLICATION_CONTEXT('automotive design'); #2=PRODUCT_CONTEXT('',#1,'mechanical');
        #3=PRODUCT('pin','pin','',(#2)); #4=PRODUCT_DEFINITION_FORMATION('','',#3);
        #5=PRODUCT_DEFINITION_CONTEXT('part definition',#1,'design'); #6=PRODUCT_DEFINITION('','',#4,#5);
        #7=PRODUCT_DEFINITION_SHAPE('','',#6); #8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);
        #9=ADVANCED_BREP_SHAPE_REPRESENTATION('',(#20),#10);
        #10=(GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#11,#12))
          REPRESENTATION_CONTEXT('',''));
        #11=(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT({prefix},.METRE.));
        #12=(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.));
        #20=MANIFOLD_SOLID_BREP('',#21); #21=CLOSED_SHELL('',(#22,#23,#24));
        #22=ADVANCED_FACE('',(#25,#26),#60,.T.); #23=ADVANCED_FACE('',(#27),#61,.F.);
        #24=ADVANCED_FACE('',(#28),#62,.T.);
        #25=FACE_BOUND('',#30,.T.); #26=FACE_BOUND('',#31,.T.);
        #27=FACE_BOUND('',#32,.T.); #28=FACE_BOUND('',#33,.T.);
        #30=EDGE_LOOP('',(#34)); #31=EDGE_LOOP('',(#35)); #32=EDGE_LOOP('',(#36)); #33=EDGE_LOOP('',(#37));
        #34=ORIENTED_EDGE('',*,*,#40,.T.); #35=ORIENTED_EDGE('',*,*,#41,.F.);
        #36=ORIENTED_EDGE('',*,*,#40,.F.); #37=ORIENTED_EDGE('',*,*,#41,.T.);
        #40=EDGE_CURVE('',#42,#42,#44,.T.); #41=EDGE_CURVE('',#43,#43,#45,.T.);
        #42=VERTEX_POINT('',#52); #43=VERTEX_POINT('',#53);
        #44=CIRCLE('',#46,{radius}); #45=CIRCLE('',#47,{radius});
        #46=AXIS2_PLACEMENT_3D('',#50,#54,#55); #47=AXIS2_PLACEMENT_3D('',#51,#54,#55);
        #50=CARTESIAN_POINT('',({x},{y},{z})); #51=CARTESIAN_POINT('',({x},{y},{top}));
        #52=CARTESIAN_POINT('',({x + radius},{y},{z})); #53=CARTESIAN_POINT('',({x + radius},{y},{top}));
        #54=DIRECTION('',(0.,0.,1.)); #55=DIRECTION('',(1.,0.,0.));
        #60=CYLINDRICAL_SURFACE('',#46,{radius}); #61=PLANE('',#46); #62=PLANE('',#47);
    """
    return (
        "ISO-10303-21;\nHEADER;\nFILE_DESCRIPTION((''),'2;1');\nFILE_NAME('pin','',(''),(''),'','','');\n"
        f"FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));\nENDSEC;\nDATA;{entities}\nENDSEC;\nEND-ISO-10303-21;\n"
    )
