# A storage yard on uneven ground, tens of metres across, with many instances that are small in the image.
scenes: 1
frames: 8

classes:
  - name: cone
    models: ../models/cone.ply
    units: m
    count: [25, 35]
    symmetries: [{axis: [0, 0, 1], order: 4}]
  - name: barrel
    models: ../models/barrel.ply
    units: m
    count: [20, 30]
    material: {colors: [[0.12, 0.3, 0.62], [0.65, 0.14, 0.1], [0.15, 0.4, 0.22]], roughness: [0.3, 0.6]}
  - name: crate
    models: ../models/crate.ply
    units: m
    count: [20, 30]
    symmetries: [{axis: [0, 0, 1], order: 2}]
  - name: tyre
    models: ../models/tyre.ply
    units: m
    count: [10, 15]
    symmetries: [{axis: [0, 0, 1], order: continuous}, {axis: [1, 0, 0], order: 2}]

distractors:
  - {models: ../models/rock.ply, units: m, count: [20, 30]}

spawn_zones:
  - name: yard
    placement: seat
    size: [36, 30, 10]
    max_slope_deg: 12
    min_spacing_m: 1.0
    surfaces: [ground]

environment:
  props:
    - {name: ground, shape: terrain, size: [140, 140, 4], surface: {pattern: soil, roughness: 0.95, feature_size_m: 4}}
    - name: container
      shape: box
      center: [-9, 7, 0]
      size: [6, 2.4, 6]
      rotation_deg: [0, 0, 20]
      surface: {pattern: concrete, colors: [[0.5, 0.2, 0.13], [0.2, 0.33, 0.45]], feature_size_m: 2}
  lights:
    - {type: sun, strength: [3, 5], elevation_deg: [25, 65], temperature_k: [5000, 6200], size_m: 0.02}
  ambient: [0.6, 1.0]
  ambient_color: [0.66, 0.8, 1.0]

camera:
  resolution: [640, 480]
  fov_deg: 64
  zones:
    - {name: near, target_size: [20, 16, 0], distance_m: [7, 12], elevation_deg: [18, 35]}
    - {name: far, target_size: [8, 8, 0], distance_m: [22, 32], elevation_deg: [20, 40]}
    - {name: low, target_size: [16, 12, 0], distance_m: [12, 18], elevation_deg: [8, 14]}
    - {name: overhead, target_size: [12, 10, 0], distance_m: [18, 28], elevation_deg: [65, 90]}

render: {samples: 16}
qa: {min_visible_targets: 8, min_depth_valid_percent: 50, min_camera_clearance_m: 1.0, max_floating_fraction: 0}
bop: {depth_scale: 2}
