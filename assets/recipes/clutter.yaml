# The models among procedural clutter, with randomized backgrounds and lighting (domain randomization).
# docs/benchmarks.md says what each ingredient adds to a detector's score.
scenes: 6
frames: 4
recentre: far

# The lengths in this file suit models whose box has a diagonal of 0.2 m, and are scaled to the models in use.
fit_m: 0.2

classes:
  - name: mug
    models: ../models/mug.ply
    units: mm
    count: 9
    material: &any {roughness: [0.2, 0.7], specular: [0.1, 0.5], color_error: 0.45}
  - {name: can, models: ../models/can.ply, units: mm, count: 9, material: *any}
  - {name: bracket, models: ../models/bracket.ply, units: mm, count: 9, material: *any}
  - name: gear
    models: ../models/gear.ply
    units: mm
    count: 9
    symmetries: [{axis: [0, 0, 1], order: 16}]
    material: &metal {metallic: [0.7, 1.0], roughness: [0.3, 0.55]}
  - name: bolt
    models: ../models/bolt.ply
    units: mm
    count: 6
    symmetries: [{axis: [0, 0, 1], order: 6}]
    material: *metal
  - name: nut
    models: ../models/nut.ply
    units: mm
    count: 6
    symmetries: [{axis: [0, 0, 1], order: 6}, {axis: [1, 0, 0], order: 2}]
    material: *metal

spawn_zones:
  - name: middle
    placement: scatter
    size: [1.2, 1.2, 0.2]
    attempts: 40
    # Upright is along the file's z axis. For parts that have no way up, try {stable: 0.8, tumbled: 0.2}.
    poses: {upright: 0.78, stable: 0.16, tumbled: 0.06}
  - {name: near, placement: scatter, size: [2.3, 2.3, 0.2], attempts: 20}
  - {name: far, placement: scatter, size: [4.5, 4.5, 0.2], attempts: 10}

environment:
  redraw: view
  props:
    - name: floor
      shape: plane
      size: [6, 6, 0]
      surface: {pattern: collage, roughness: [0.4, 1.0], feature_size_m: 0.55}
  clutter:
    - {zone: near, kinds: [panel], count: [20, 30], size_m: [0.35, 0.85], glowing: 0.3}
    - {zone: middle, count: [45, 60], size_m: [0.05, 0.14]}
    - {zone: near, count: [55, 75], size_m: [0.12, 0.36], glowing: 0.02}
    - {zone: far, count: [20, 30], size_m: [0.4, 0.9], glowing: 0.05}
  blender_hdris: true
  level_hdris: true
  ambient: [0.4, 1.0]
  lights:
    - {type: sun, strength: [0.7, 3], chance: 0.85, elevation_deg: [35, 89], distance_m: 2, size_m: [0.1, 1.5]}
    - type: point
      strength: [10, 50]
      chance: 0.3
      colors: {low: [0.6, 0.6, 0.6], high: [1, 1, 1]}
      distance_m: [1.2, 2.0]
      elevation_deg: [20, 80]
      size_m: 0.3

camera:
  resolution: [640, 480]
  fov_deg: 58
  zones:
    - name: around
      target: [0, 0, 0.05]
      target_size: [0.1, 0.1, 0]
      distance_m: [0.8, 1.15]
      elevation_deg: [28, 72]
      roll_deg: [-15, 15]
  response:
    brightness: [0.2, 0.5]
    warmth_ev: [-0.4, 0.4]
    tint_ev: [-0.1, 0.2]
    contrast: [1.0, 1.5]
    saturation: [0.85, 1.3]
    blur_px: [0.4, 0.85]
    shot_noise: [0.0, 0.02]
    read_noise: [0.0, 0.0005]
    sharpen: [0.0, 1.2]
    jpeg_quality: [70, 98]

render: {quality: fast}
bop: {depth_scale: 0.1}
qa: {min_visible_targets: 3, min_camera_clearance_m: 0.1, min_placed_fraction: 0.25, resting_clearance_m: 0.002}
