"""Pixels: decoding, resizing, suppression, drawing and video."""
