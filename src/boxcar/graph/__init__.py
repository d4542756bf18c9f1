"""Reading, running and editing ONNX graphs, on onnx-ir."""
