"""What is computed from a camera's detections, one kind to a file."""
