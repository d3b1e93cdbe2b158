"""The primitives, by family. Each is one record: forward, derivative rules, batching rule, native form, test domain."""

from . import arithmetic, indexing, linalg, piecewise, products, reductions, scans, shapes, special, transcendental

__all__ = [  # imported for the records that they list in PRIMITIVES
    "arithmetic",
    "indexing",
    "linalg",
    "piecewise",
    "products",
    "reductions",
    "scans",
    "shapes",
    "special",
    "transcendental",
]
