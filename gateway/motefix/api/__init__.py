"""The implementation of the public Python API, whose names `motefix` exports. The commands call it too."""
