# Household objects and machine parts, dropped on a table.
scenes: 2
frames: 4

classes:
  - {name: mug, models: ../models/mug.ply, units: mm, count: [1, 2], material: {roughness: [0.15, 0.4]}}
  - {name: can, models: ../models/can.ply, units: mm, count: [2, 3], material: {roughness: [0.25, 0.5]}}
  - {name: bracket, models: ../models/bracket.ply, units: mm, count: [2, 3]}
  - name: gear
    models: ../models/gear.ply
    units: mm
    count: [2, 3]
    symmetries: [{axis: [0, 0, 1], order: 16}]
    material: &metal {metallic: [0.7, 1.0], roughness: [0.3, 0.55]}
  - name: bolt
    models: ../models/bolt.ply
    units: mm
    count: [2, 3]
    symmetries: [{axis: [0, 0, 1], order: 6}]
    material: *metal
  - name: nut
    models: ../models/nut.ply
    units: mm
    count: [2, 3]
    symmetries: [{axis: [0, 0, 1], order: 6}, {axis: [1, 0, 0], order: 2}]
    material: *metal

distractors:
  - {models: ../models/block.ply, units: mm, count: [1, 3], material: {colors: random}}
  - {models: ../models/rock.ply, units: m, scale: 0.07, count: [1, 2]}

spawn_zones:
  - {name: table, placement: physics, center: [0, 0, 0.2], size: [0.65, 0.55, 0.3]}

environment:
  props:
    - name: table
      shape: box
      center: [0, 0, -0.02]
      size: [1.6, 1.2, 0.04]
      surface: {pattern: [wood, wood, concrete], roughness: [0.3, 0.7], feature_size_m: 0.3}
    - {name: floor, shape: plane, center: [0, 0, -0.75], size: [8, 8, 0], surface: {pattern: [tiles, concrete]}}
  lights:
    - {type: area, strength: [15, 35], distance_m: [1.3, 1.8], elevation_deg: [40, 80], size_m: [0.3, 1.0]}
    - {type: point, strength: [5, 25], distance_m: [1.2, 1.7], elevation_deg: [20, 50], size_m: 0.2}
  ambient: [0.15, 0.5]

camera:
  resolution: [640, 480]
  fov_deg: 58
  zones:
    - name: around
      target_size: [0.12, 0.12, 0]
      distance_m: [0.45, 0.8]
      elevation_deg: [32, 80]
      roll_deg: [-12, 12]

render: {samples: 16}
qa: {min_visible_targets: 3, min_depth_valid_percent: 100, max_floating_fraction: 0.25}
