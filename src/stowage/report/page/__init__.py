"""The web page: one file, which loads nothing else. Its script draws the figures, and only ever as text."""

import base64
import hashlib
from importlib.resources import files
from string import Template

from stowage.report.page.figures import Mode, figures

__all__ = ["Mode", "document", "figures"]

_PARTS = "page.html", "page.css", "parts.js", "nodes.js", "page.js"


def document(figures_json: bytes = b"null") -> bytes:
    """With no figures in it, the page keeps asking for them at `figures`, beside its own address."""
    html, style, *scripts = (files(__name__).joinpath(name).read_text("utf-8") for name in _PARTS)
    script = "\n".join(scripts)
    sources = "connect-src 'self'; " if figures_json == b"null" else ""
    policy = f"default-src 'none'; {sources}style-src {_digest(style)}; script-src {_digest(script)}; img-src data:"
    # No name can then end the element that holds the figures.
    inert = figures_json.decode().replace("<", "\\u003c")
    return Template(html).substitute(policy=policy, style=style, script=script, figures=inert).encode()


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
