"""Making users' text legible in figures when the default font lacks its script."""

from functools import cache
from itertools import groupby

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

DEFAULT_FAMILY = "DejaVu Sans"
REGULAR_WEIGHT = 400


def resolve_missing_glyphs(figure: Figure) -> dict[str, str]:
    """Give each text in `figure` the installed fonts that it needs, and return the placeholders that were necessary.

    A run of characters that no font has is replaced by a placeholder such as `[1]`. The result maps each run to its
    placeholder, for the caption.
    """
    placeholders: dict[str, str] = {}
    for text in figure.findobj(Text):
        content = text.get_text()
        if content.isascii():
            continue
        text.set_fontfamily(list(dict.fromkeys([DEFAULT_FAMILY, *filter(None, map(_find_font_family, content))])))
        parts = []
        for has_glyph, characters in groupby(content, lambda character: bool(_find_font_family(character))):
            run = "".join(characters)
            parts.append(run if has_glyph else placeholders.setdefault(run, f"[{len(placeholders) + 1}]"))
        text.set_text("".join(parts))
    return placeholders


@cache
def _find_font_family(character: str) -> str | None:
    """Return the first of the default and the installed font families that has a glyph for `character`."""
    if character.isascii():
        return DEFAULT_FAMILY
    return next((family for family in _list_font_families() if ord(character) in _load_code_points(family)), None)


@cache
def _list_font_families() -> list[str]:
    """List the regular upright fonts, the default first. The Last Resort font draws a box for every character."""
    fonts = (font for font in font_manager.fontManager.ttflist if font.weight == REGULAR_WEIGHT)
    names = {font.name for font in fonts if font.style == "normal" and not font.name.startswith("Last Resort")}
    return [DEFAULT_FAMILY, *sorted(names)]


@cache
def _load_code_points(family: str) -> frozenset[int]:
    """Return the characters of a font family, or none if it cannot be loaded or is a bitmap font."""
    try:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    except OSError, RuntimeError:
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
