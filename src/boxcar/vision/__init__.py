"""Decoding, resizing and suppression. Needs OpenCV and Pillow."""
