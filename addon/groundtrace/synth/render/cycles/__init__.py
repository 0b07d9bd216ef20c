"""Building scenes in Blender, and rendering them with Cycles."""
