"""Drawings and explanations of graphs, networks and compiled plans."""
