"""What rendering and capturing share inside Blender: meshes, importers and physics."""
