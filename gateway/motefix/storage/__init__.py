"""Stored formats and their files. Each format has its own versioned types, separate from the runtime classes."""
