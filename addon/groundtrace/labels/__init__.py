"""BOP labels from poses, meshes and depth: for one image, and for a whole dataset."""
