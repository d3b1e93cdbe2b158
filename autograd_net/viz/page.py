"""One self-contained HTML page that steps through a drawing."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any


def page(svg: str, steps: Sequence[Any]) -> str:
    before, between, after = files(__package__).joinpath("page.html").read_text("utf-8").split("<!--insert-->")
    data = json.dumps([step._asdict() for step in steps]).replace("<", "\\u003c")
    return before + svg[svg.index("<svg") :] + between + data + after
