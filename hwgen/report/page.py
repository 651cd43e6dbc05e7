"""Fills the pages' templates. Whatever is not Markup is escaped."""

from dataclasses import dataclass
from functools import cache

import jinja2
from markupsafe import Markup

from gradchain.hwgen.render import TEMPLATES
from gradchain.hwgen.report import colours
from gradchain.hwgen.support.report_file import OPENING


@dataclass(frozen=True)
class Chart:
    title: str
    label: str  # predicted, simulated or measured, or several of them
    svg: Markup
    wide_svg: Markup | None = None  # drawn again for a wide window
    note: str = ""


def visible(text: str) -> str:
    """Control characters would break the SVG or reorder the page, so they are spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _as_text(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def figure(value: float) -> str:
    """Gives at least three digits, and no exponent."""
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:.3g}" if value >= 0.01 else "<0.01"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "report"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=figure, count="{:,}".format, share="{:.0%}".format, percent="{:.2%}".format
    )
    environment.globals.update(colours=colours)
    return environment


def fragment(template: str, **values: object) -> str:
    """Renders a part of a page, as for a notebook. Its styles touch nothing outside it."""
    return _environment().get_template(template).render(values)


def page(title: str, body: str) -> str:
    return fragment("page.html.j2", opening=Markup(OPENING), title=title, body=Markup(body))
