"""Decoding of the bytes that sinks send into `Readings`, with no I/O and no clock."""
