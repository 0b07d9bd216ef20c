"""Labelling a Blender scene that someone else built, verified against its render. Needs no BlenderProc."""
