"""Running the engine on recorded input: all at once (`batch`), or tick by tick (`replay`)."""
