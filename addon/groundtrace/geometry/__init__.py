"""Cameras, poses, coordinate frames and meshes: arrays in, arrays out."""
