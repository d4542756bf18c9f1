- id: slow
  source: long.mp4
  max_fps: 5
  options: {confidence: 0.5}
  model: detect
  zones:
    old: {polygon: [[0,0], [1,0], [1,1], [0,1]]}
    gone: {polygon: [[1,0], [1,1], [0,1], [0,0]]}
    muted: {polygon: [[1,1], [0,1], [0,0], [1,0]], classes: red}
