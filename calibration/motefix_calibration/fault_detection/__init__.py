"""Detect anchors whose stated position is wrong, or whose receiver has failed, from the reference links."""
