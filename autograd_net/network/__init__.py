"""Networks of any acyclic shape: a description of units and edges that lowers to engine ops."""
