"""The localization engine: readings and the time in, a `TickResult` out. It has no I/O and no clock."""
