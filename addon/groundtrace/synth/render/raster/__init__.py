"""The raster engine: draws a Scene with OpenGL, on a GPU or in software."""
