version: 1
seed: 7
scenes: 2
frames: 2
classes:
  - {name: bracket, id: 0, models: ../../../assets/models/bracket.ply, units: mm, count: 2}
  - {name: écrou, id: 8, models: ../../../assets/models/nut.ply, units: mm, count: [1, 2], symmetries: [{axis: [0, 0, 1], order: 6}]}
  - {name: can, id: 18, models: ../../../assets/models/can.ply, units: mm}
distractors:
  - {models: ../../../assets/models/block.ply, units: mm, material: {colors: random}}
spawn_zones:
  - {name: table, center: [0, 0, 0.15], size: [0.3, 0.25, 0.2]}
environment:
  props: [{name: table, shape: plane, size: [0.8, 0.8, 0]}]
  lights: [{type: sun, strength: 2}]
camera:
  resolution: [80, 60]
  intrinsics: {fx: 95, fy: 93, cx: 41.3, cy: 28.2}
  zones: [{name: around, distance_m: [0.4, 0.5], elevation_deg: [30, 60]}]
render: {samples: 4}
