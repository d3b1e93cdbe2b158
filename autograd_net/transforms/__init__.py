"""Functions from functions: derivatives, batching, checkpoints and users' own primitives."""
