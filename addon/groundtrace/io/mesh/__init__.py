"""Model files: one reader for each format, and the search for models in a folder."""
