"""Silhouettes and visible masks from poses, meshes and depth. The only importer of pyrender."""
