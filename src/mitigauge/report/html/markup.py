"""Fills the templates. Whatever a name or a message holds, it comes out as text."""

import base64
import io
import re
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from mitigauge.report import wording
from mitigauge.report.figures.sheet import Picture
from mitigauge.text import printable

#: Past this, the page holds its figures as bitmaps, to stay small enough for e-mail.
_MOST_SVG_BYTES = 2_500_000
# An underscore inside a word, as in dd_local, means nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


class _Verbatim(str):
    """Markdown that is already safe."""


def render_page(pictures: list[Picture], **parts: object) -> str:
    too_large = sum(len(picture.svg) for picture in pictures) > _MOST_SVG_BYTES
    environment = _environment(autoescape=True, finalize=_html_text)
    environment.filters["data_url"] = _small_png_url if too_large else _svg_url
    return environment.get_template("report.html").render(parts)


def render_markdown(**parts: object) -> str:
    environment = _environment(finalize=_markdown_text)
    environment.filters["code"] = _markdown_code
    environment.filters["verbatim"] = _Verbatim
    return environment.get_template("summary.md").render(parts)


def _environment(**options: Any) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mitigauge.report.html"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    environment.filters["listing"] = wording.listing
    return environment


def _svg_url(picture: Picture) -> Markup:
    return Markup("data:image/svg+xml;base64," + base64.b64encode(picture.svg).decode())


def _small_png_url(picture: Picture) -> Markup:
    small, image = io.BytesIO(), Image.open(io.BytesIO(picture.png)).convert("RGB")
    image.quantize(32, Image.Quantize.MAXCOVERAGE).save(small, format="png")
    return Markup("data:image/png;base64," + base64.b64encode(small.getvalue()).decode())


def _html_text(value: object) -> str:
    return value if isinstance(value, Markup) else printable(value)


def _markdown_text(value: object) -> str:
    if isinstance(value, _Verbatim):
        return value
    text = _MARKDOWN.sub(r"\\\g<0>", wording.one_line(value))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown_code(command: str) -> str:
    """An indented block, which nothing inside can close."""
    return _Verbatim("    " + wording.one_line(command))
