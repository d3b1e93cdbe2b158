"""Nodes, the op record, and the backward walk. Nothing here knows a particular op."""
