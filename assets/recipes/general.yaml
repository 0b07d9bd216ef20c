# For any objects in any scene: near and far, from every side, sparse and heaped, in any light.
# Say what you know of your own scene with --material, --distance, --backgrounds or --like.
scenes: 6
frames: 4
recentre: far
randomize_materials: true

# The lengths in this file suit models whose box has a diagonal of 0.2 m, and are scaled to the models in use.
fit_m: 0.2

classes:
  - models:
      - ../models/mug.ply
      - ../models/can.ply
      - ../models/bracket.ply
      - ../models/gear.ply
      - ../models/bolt.ply
      - ../models/nut.ply
    units: mm
    count: 96

layouts:
  - {name: cluttered, weight: 68}
  - {name: packed, weight: 20, spread: 0.3}
  - {name: heaped, weight: 5, spread: 0.3, heaped: 0.4, clutter: 0.5}
  - {name: sparse, weight: 5, instances: 0.12, spread: 0.8, clutter: 0.03}
  - {name: empty, weight: 2, instances: 0}

spawn_zones:
  - name: middle
    placement: scatter
    size: [1.3, 1.3, 0.2]
    grow: true
    assume_up: false
    poses: {upright: 0.68, stable: 0.26, tumbled: 0.06}
  - {name: among, placement: scatter, size: [1.55, 1.55, 0.2], attempts: 30}
  - {name: near, placement: scatter, size: [2.3, 2.3, 0.2], attempts: 20}
  - {name: far, placement: scatter, size: [4.5, 4.5, 0.2], attempts: 10}

environment:
  redraw: view
  props:
    - name: floor
      shape: plane
      size: [12, 12, 0]
      surface: &any
        pattern: [collage, collage, collage, collage, plain, plain, wood, concrete, tiles]
        colors: [black, dimgray, gray, darkgray, silver, whitesmoke, linen, tan, sienna, darkslategray, steelblue]
        roughness: [0.3, 1.0]
        feature_size_m: 0.55
    - {name: wall, shape: box, center: [0.6, 0, 0.3], size: [0.02, 4, 0.6], chance: 0.2, surface: *any}
  clutter:
    - {zone: near, kinds: [panel], count: [15, 25], size_m: [0.35, 0.85], glowing: 0.3}
    - {zone: among, count: [45, 60], size_m: [0.05, 0.17], alike: 0.6}
    - {zone: near, count: [55, 75], size_m: [0.12, 0.36], glowing: 0.02, alike: 0.5}
    - {zone: far, count: [15, 25], size_m: [0.4, 0.9], glowing: 0.05}
  blender_hdris: true
  level_hdris: true
  ambient: [0.15, 1.0]
  lights:
    - {type: sun, strength: [0.7, 3], chance: 0.85, elevation_deg: [20, 89], distance_m: 2, size_m: [0.03, 1.5]}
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
  zoom: [0.75, 2.2]
  zones:
    - {name: usual, weight: 58, around: instance, aim_among: 5, object_size: [0.18, 0.32], elevation_deg: [30, 75], roll_deg: [-25, 25]}
    - {name: near, weight: 32, around: instance, aim_among: 5, object_size: [0.32, 0.56], elevation_deg: [28, 75], roll_deg: [-20, 20]}
    - {name: rolled, weight: 7, around: instance, aim_among: 5, object_size: [0.19, 0.45], elevation_deg: [10, 90], roll_deg: [-180, 180]}
    - {name: close, weight: 2, around: instance, object_size: [0.56, 1.2], elevation_deg: [10, 90], roll_deg: [-30, 30]}
    - {name: far, weight: 1, around: instance, object_size: [0.04, 0.19], elevation_deg: [25, 90], roll_deg: [-30, 30]}
  response:
    brightness: [0.24, 0.52]
    warmth_ev: [-0.4, 0.4]
    tint_ev: [-0.1, 0.2]
    contrast: [1.0, 1.4]
    saturation: [0.85, 1.3]
    blur_px: [0.5, 1.0]
    shot_noise: [0.0, 0.012]
    read_noise: [0.0, 0.0003]
    sharpen: [0.0, 0.8]
    jpeg_quality: [70, 98]

render: {quality: fast}
bop: {depth_scale: 0.1}
qa: {min_camera_clearance_m: 0.04, resting_clearance_m: 0.002}
