"""Building scenes and rendering them, inside Blender. The only importer of blenderproc."""
