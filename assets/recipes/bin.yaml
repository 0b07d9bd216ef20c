# A pile of machine parts in an open bin, seen from above as a picking robot sees it.
scenes: 2
frames: 4

classes:
  - name: gear
    models: ../models/gear.ply
    units: mm
    count: [8, 12]
    symmetries: [{axis: [0, 0, 1], order: 16}]
    material: &metal {metallic: [0.7, 1.0], roughness: [0.3, 0.55]}
  - name: bolt
    models: ../models/bolt.ply
    units: mm
    count: [10, 14]
    symmetries: [{axis: [0, 0, 1], order: 6}]
    material: *metal
  - name: nut
    models: ../models/nut.ply
    units: mm
    count: [10, 14]
    symmetries: [{axis: [0, 0, 1], order: 6}, {axis: [1, 0, 0], order: 2}]
    material: *metal
  - {name: bracket, models: ../models/bracket.ply, units: mm, count: [3, 5]}

spawn_zones:
  - {name: bin, placement: physics, center: [0, 0, 0.25], size: [0.33, 0.24, 0.45], attempts: 40}

environment:
  props:
    - name: bin
      shape: bin
      center: [0, 0, 0.08]
      size: [0.38, 0.29, 0.16]
      surface: {colors: [[0.1, 0.25, 0.55], [0.35, 0.37, 0.4], [0.6, 0.15, 0.1]], roughness: [0.3, 0.6]}
    - {name: bench, shape: plane, size: [4, 4, 0], surface: {pattern: concrete, feature_size_m: 0.3}}
  lights:
    - {type: area, strength: [15, 35], distance_m: [1.2, 1.6], elevation_deg: [55, 88], size_m: [0.4, 1.0]}
  ambient: [0.3, 0.8]

camera:
  resolution: [640, 480]
  fov_deg: 45
  zones:
    - name: overhead
      target: [0, 0, 0.04]
      target_size: [0.04, 0.04, 0]
      distance_m: [0.55, 0.75]
      elevation_deg: [62, 90]

render: {samples: 16}
qa: {min_visible_targets: 5, min_depth_valid_percent: 95}
