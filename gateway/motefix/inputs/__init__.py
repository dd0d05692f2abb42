"""Reading of recordings, logs and tables into `Readings`."""
