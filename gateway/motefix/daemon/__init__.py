"""The live service: connects the engine to sinks, outputs, storage, the clock and signals."""
