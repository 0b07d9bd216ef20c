# Four cameras watch a rover with turning wheels and a swaying arm. It passes behind a pillar and leaves one view.
frames: 24

clip:
  fps: 8
  target: {name: rover, model: ../models/rover.glb}
  kind: vehicle
  path: [[-1.8, 0.3, 0], [-0.5, -0.1, 0], [0.7, 0.3, 0], [2.0, -0.2, 0]]
  views:
    - {name: fixed, position: [0, -3.4, 0.9], look_at: [-0.6, 0, 0.3], fov_deg: 48}
    - {name: dolly, motion: translate, position: [-1.4, 2.6, 1.1], end_position: [1.6, 2.6, 1.1], look_at: [-1.4, 0, 0.25], fov_deg: 45}
    - {name: orbit, motion: arc, position: [-3.2, -2.2, 2.2], look_at: [0, 0, 0.1], arc_deg: 100, fov_deg: 58}
    - {name: chase, motion: follow, position: [-1.1, -0.6, 0.6], fov_deg: 50}
  depth_test: {tol_rel: 0.01, tol_min_m: 0.01, tol_max_m: 0.05}

classes:
  - {name: cone, models: ../models/cone.ply, units: m, scale: 0.6, count: 3}
  - {name: crate, models: ../models/crate.ply, units: m, scale: 0.4, count: 2}

spawn_zones:
  - {name: verge, placement: seat, center: [0, 1.2, 0], size: [5, 0.5, 1], min_spacing_m: 0.7, surfaces: [floor]}

environment:
  props:
    - {name: floor, shape: plane, size: [30, 30, 0], surface: {pattern: tiles, feature_size_m: 0.8}}
    - {name: pillar, shape: box, center: [-0.2, -1.7, 0.7], size: [0.55, 0.3, 1.4], surface: {pattern: concrete}}
  lights:
    - {type: sun, strength: [2.5, 4], elevation_deg: [35, 65], size_m: 0.05}
  ambient: [0.5, 0.8]
  ambient_color: [0.72, 0.83, 1.0]

camera: {resolution: [320, 240], fov_deg: 50}
render: {samples: 8}
bop: {depth_scale: 0.5}
