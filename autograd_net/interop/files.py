"""`save` and `load`: one safetensors file, whose metadata describes the objects. docs/files.md has the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as serialized

from .atomic import write_atomically
from .decoding import Decoder, MissingActivation
from .encoding import Encoder

FORMAT, VERSION = "autograd_net", 1

Activations = Mapping[str, Callable[..., Any]]


def save(what: Any, path: str | os.PathLike[str], *, activations: Activations | None = None) -> None:
    """Write a Network, Committee, Standardizer, Standardized, OneOfN or History; or a tuple, list or dict of them.

    A custom activation is stored by its `__name__`, or by its key in `activations`. The old file stays whole until
    the new one is complete.
    """
    encoder = Encoder(activations or {})
    contents = json.dumps(encoder.encoded(what))
    write_atomically(
        path, serialized(encoder.tensors, {"format": FORMAT, "version": str(VERSION), "contents": contents})
    )


def load(path: str | os.PathLike[str], *, activations: Activations | None = None) -> Any:
    """What `save` wrote. It runs no code from the file, so give custom activations by name in `activations`."""
    name = repr(os.fspath(path))
    open(path, "rb").close()  # for Python's own errors about the path
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            ours = metadata.get("format") == FORMAT
            tensors = {key: file.get_tensor(key) for key in file.keys() if ours}  # noqa: SIM118 (it is no dict)
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{name} is truncated, or is no safetensors file ({error}); copy or save it again") from None
    if not ours:
        raise ValueError(f"{name} is a safetensors file, but was not written by ag.save")
    if (version := metadata.get("version", "")) != str(VERSION):
        newer = version.isdecimal() and int(version) > VERSION
        reason = "is newer than this release reads; upgrade autograd_net" if newer else "is no known version"
        raise ValueError(f"{name} has format version {version!r}, which {reason}")
    try:
        return Decoder(tensors, activations or {}).decoded(json.loads(metadata["contents"]))
    except MissingActivation:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if type(error) is KeyError else error
        raise ValueError(f"{name} is inconsistent: {cause}. It was damaged or edited; save it again") from None
