"""A seeded simulation of a sensor network. It shares no model with the solvers, so it does not favour them."""
