"""Trace, simplify, lower, fuse, emit LLVM, run. Generic over the op records."""
