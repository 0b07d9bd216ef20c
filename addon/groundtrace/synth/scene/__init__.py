"""From a plan and a seed to a scene: placement, viewpoints and procedural clutter."""
