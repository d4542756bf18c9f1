{
 "model": "tiny.onnx",
 "format_version": 1,
 "then": {
  "colour": {
   "model": "c.onnx",
   "task": "classify",
   "labels": [
    "red",
    "green",
    "blue"
   ],
   "resize": "stretch",
   "channel_order": "rgb",
   "mean": 0,
   "std": 1
  },
  "text": {
   "model": "r.onnx",
   "task": "read"
  },
  "vector": {
   "model": "e.onnx",
   "task": "embed",
   "mean": 0,
   "std": 1
  },
  "parts": {
   "model": "tiny.onnx",
   "task": "detect",
   "margin": 0.5,
   "for": "blue",
   "square": true
  }
 }
}