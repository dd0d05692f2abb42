"""Position inference under the propagation model, shared by cross-validation and the solvers."""
