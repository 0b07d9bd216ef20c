version: 1
seed: 11
scenes: 2
frames: 2
classes:
  - {name: bracket, models: ../../../assets/models/bracket.ply, units: mm, count: 2}
  - {name: écrou, models: ../../../assets/models/nut.ply, units: mm, count: 2, symmetries: auto}
  - {name: block, models: ../../../assets/models/block.ply, units: mm, material: {colors: random}}
spawn_zones:
  - {name: table, placement: scatter, size: [0.3, 0.25, 0.2]}
environment:
  redraw: view
  props: [{name: table, shape: plane, size: [1.2, 1.2, 0]}]
  clutter: [{zone: table, count: 3, size_m: [0.03, 0.06]}]
  lights: [{type: sun, strength: [1.5, 2.5]}]
camera:
  rig:
    - name: top
      resolution: [80, 60]
      intrinsics: {fx: 95, fy: 93, cx: 41.3, cy: 28.2}
      distortion: [-0.25, 0.08, 0.001, -0.002, 0]
    - name: side
      resolution: [72, 48]
      intrinsics: {fx: 80, fy: 80, cx: 35.5, cy: 23.5}
      first_from_sensor: [[0.96, 0, -0.28, 0.12], [0, 1, 0, 0], [0.28, 0, 0.96, 0], [0, 0, 0, 1]]
  zones: [{name: around, distance_m: [0.4, 0.5], elevation_deg: [40, 70]}]
  response: {brightness: [0.3, 0.45], blur_px: [0, 0.4]}
render: {quality: fast}
