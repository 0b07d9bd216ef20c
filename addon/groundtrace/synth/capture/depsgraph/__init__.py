"""What Blender renders, read from its dependency graph. Needs bpy and numpy, nothing else."""
