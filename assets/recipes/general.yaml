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
    count: 56

layouts:
  - {name: cluttered, weight: 32}
  - {name: packed, weight: 46, spread: 0.3}
  - {name: heaped, weight: 10, spread: 0.3, heaped: 0.4, clutter: 0.5}
  - {name: sparse, weight: 9, instances: 0.18, spread: 0.8, clutter: 0.03}
  - {name: empty, weight: 3, instances: 0}

spawn_zones:
  - name: middle
    placement: scatter
    size: [1.05, 1.05, 0.2]
    grow: true
    assume_up: false
    poses: {upright: 0.6, stable: 0.3, tumbled: 0.1}
  - {name: among, placement: scatter, size: [1.3, 1.3, 0.2], attempts: 30}
  - {name: near, placement: scatter, size: [2.3, 2.3, 0.2], attempts: 20}
  - {name: far, placement: scatter, size: [4.5, 4.5, 0.2], attempts: 10}

environment:
  redraw: view
  props:
    - name: floor
      shape: plane
      size: [12, 12, 0]
      surface: &any
        pattern: [collage, collage, collage, collage, collage, collage, plain, wood, concrete, tiles]
        colors: [black, dimgray, gray, darkgray, silver, whitesmoke, linen, tan, sienna, darkslategray, steelblue]
        roughness: [0.3, 1.0]
        feature_size_m: 0.55
    - {name: wall, shape: box, center: [0.6, 0, 0.3], size: [0.02, 4, 0.6], chance: 0.2, surface: *any}
  clutter:
    - {zone: near, kinds: [panel], count: [15, 25], size_m: [0.35, 0.85], glowing: 0.3}
    - {zone: among, count: [45, 60], size_m: [0.05, 0.2], alike: 0.6}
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
    - {name: usual, weight: 78, around: instance, aim_among: 5, object_size: [0.17, 0.55], elevation_deg: [18, 72], roll_deg: [-12, 12]}
    - {name: rolled, weight: 13, around: instance, aim_among: 5, object_size: [0.16, 0.55], elevation_deg: [5, 90], roll_deg: [-180, 180]}
    - {name: close, weight: 7, around: instance, object_size: [0.55, 1.3], elevation_deg: [10, 90], roll_deg: [-30, 30]}
    - {name: far, weight: 2, around: instance, object_size: [0.04, 0.16], elevation_deg: [25, 90], roll_deg: [-30, 30]}
  response:
    brightness: [0.15, 0.5]
    warmth_ev: [-0.4, 0.4]
    tint_ev: [-0.1, 0.2]
    contrast: [1.0, 1.5]
    saturation: [0.85, 1.3]
    blur_px: [0.4, 1.1]
    shot_noise: [0.0, 0.02]
    read_noise: [0.0, 0.0005]
    sharpen: [0.0, 1.2]
    jpeg_quality: [70, 98]

render: {quality: fast}
bop: {depth_scale: 0.1}
qa: {min_camera_clearance_m: 0.04, resting_clearance_m: 0.002}
