"""Cameras and videos: their frames go to the ensemble, and what it finds goes out as events."""
