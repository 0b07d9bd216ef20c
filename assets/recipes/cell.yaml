# Two calibrated cameras over a full tote. docs/guides/bin-picking.md turns it into your own cell.
scenes: 2
frames: 2
recentre: far

classes:
  - name: gear
    models: ../models/gear.ply
    units: mm
    count: [11, 13]
    symmetries: auto
    material: &metal {metallic: [0.7, 1.0], roughness: [0.3, 0.55]}
  - {name: bolt, models: ../models/bolt.ply, units: mm, count: [14, 16], symmetries: auto, material: *metal}
  - {name: nut, models: ../models/nut.ply, units: mm, count: [15, 17], symmetries: auto, material: *metal}

spawn_zones:
  - {name: tote, inside: tote, when_full: warn}

environment:
  props:
    - name: tote
      shape: mesh
      model: ../models/tote.ply
      units: mm
      surface: {colors: [[0.1, 0.25, 0.55], [0.35, 0.37, 0.4], [0.6, 0.15, 0.1]], roughness: [0.3, 0.6]}
    - {name: bench, shape: plane, size: [6, 6, 0], surface: {pattern: concrete, feature_size_m: 0.3}}
  lights:
    - {type: area, strength: [15, 35], distance_m: [1.2, 1.6], elevation_deg: [55, 88], size_m: [0.4, 1.0]}
  blender_hdris: true
  level_hdris: true
  ambient: [0.3, 0.8]

camera:
  rig:
    - name: top
      resolution: [640, 480]
      intrinsics: {fx: 820, fy: 820, cx: 322.5, cy: 236.5}
      distortion: [-0.18, 0.07, 0.0005, -0.0003, 0]
    - name: side                          # 0.18 m to the right, and turned in by 16 degrees
      resolution: [640, 400]
      intrinsics: {fx: 700, fy: 700, cx: 318.5, cy: 201.5}
      distortion: [-0.25, 0.1, 0, 0, 0]
      first_from_sensor:
        - [0.96, 0, -0.28, 0.18]
        - [0, 1, 0, 0]
        - [0.28, 0, 0.96, 0]
        - [0, 0, 0, 1]
  zones:
    - name: overhead
      target: [0, 0, 0.06]
      target_size: [0.03, 0.03, 0]
      distance_m: [0.55, 0.65]
      elevation_deg: [75, 89]
      azimuth_deg: [255, 285]
  response:
    brightness: [0.3, 0.45]
    warmth_ev: [-0.15, 0.15]
    contrast: [1.0, 1.3]
    blur_px: [0.0, 0.4]
    shot_noise: [0.0, 0.008]

render: {samples: 4}
qa: {min_depth_valid_percent: 95}
