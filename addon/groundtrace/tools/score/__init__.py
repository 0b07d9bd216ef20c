"""`score`: how well a model's boxes, masks or poses match a dataset, and where it fails."""
