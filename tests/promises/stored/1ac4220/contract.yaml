# A draft for tiny.onnx: output0 [B, 7, 336].
# No photo confirms it, so expect to correct it. See docs/contracts.md.
# Look at its boxes with: boxcar inspect MODEL --contract FILE --sample PHOTO --draw OUT.jpg
format_version: 1
input:
  size: 128x128
  resize: letterbox
  padding: 114
  channel_order: rgb
  mean: 0/255
  std: 255/255
boxes:
  output: output0
  axes: BCN
  columns: 0-3
  format: cxcywh
  units: pixels
  activation: none
scores:
  output: output0
  axes: BCN
  columns: 4-6
  activation: none
  background: none
nms: true
