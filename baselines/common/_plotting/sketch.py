"""A plain line chart, drawn with Pillow. Importing matplotlib would alone exceed a short run's allowance."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from baselines.common._plotting.figures import COLORS, short_number

Points = Sequence[tuple[float, float]]

_SCALE = 2  # Pillow's lines are jagged, so they are drawn larger and shrunk
_WIDTH, _HEIGHT = 720, 440
_LEFT, _TOP, _RIGHT, _BOTTOM = 72, 62, 690, 384
_INK, _GRID = "#262626", "#e6e6e6"


def sketch(title: str, lines: Mapping[str, Points], last_step: float) -> Image.Image:
    """Draw named lines of finite (steps, value) points."""
    values = [y for points in lines.values() for _, y in points]
    low, high = min(values, default=0.0), max(values, default=1.0)
    if high - low <= 1e-4 * max(abs(low), abs(high), 1e-12):
        low, high = low - (abs(low) * 0.05 or 1), high + (abs(high) * 0.05 or 1)
    y_ticks = _ticks(low, high)
    x_ticks = [tick for tick in _ticks(0, max(last_step, 5)) if tick <= last_step]

    def place(x: float, y: float) -> tuple[float, float]:
        height = (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])
        return _LEFT + x / max(last_step, 1) * (_RIGHT - _LEFT), _BOTTOM - height * (_BOTTOM - _TOP)

    columns = {place(tick, low)[0]: short_number(tick) for tick in x_ticks}
    rows = {place(0, tick)[1]: f"{tick:g}" for tick in y_ticks} if values else {}
    canvas = Image.new("RGB", (_WIDTH * _SCALE, _HEIGHT * _SCALE), "white")
    pen = ImageDraw.Draw(canvas)
    for x in columns:
        _stroke(pen, [(x, _TOP), (x, _BOTTOM)], _GRID, 1)
    for y in rows:
        _stroke(pen, [(_LEFT, y), (_RIGHT, y)], _GRID, 1)
    _stroke(pen, [(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _INK, 1)
    for color, points in zip(COLORS, lines.values(), strict=False):
        _stroke(pen, [place(x, y) for x, y in points], color, 2)

    image = canvas.reduce(_SCALE)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    for x, text in columns.items():
        pen.text((x, _BOTTOM + 7), text, _INK, font, anchor="ma")
    for y, text in rows.items():
        pen.text((_LEFT - 7, y), text, _INK, font, anchor="rm")
    middle = (_LEFT + _RIGHT) / 2
    pen.text((middle, _BOTTOM + 30), "Environment steps", _INK, font, anchor="ma")
    pen.text((_LEFT, 10), " ".join(title.split()), _INK, ImageFont.load_default(17))
    start: float = _LEFT
    for color, (name, points) in zip(COLORS, lines.items(), strict=False):
        if points:
            pen.text((start, 36), text := f"{name}: {points[-1][1]:.5g}", color, font)
            start += pen.textlength(text, font) + 28
    if not values:
        pen.text((middle, (_TOP + _BOTTOM) / 2), "No episode has ended yet", _INK, font, anchor="mm")
    return image


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    power = 10 ** math.floor(math.log10((high - low) / 7))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 7 >= high - low)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _stroke(pen: Any, points: Points, color: str, width: int) -> None:
    scaled = [(x * _SCALE, y * _SCALE) for x, y in points]
    if len(scaled) == 1:
        ((x, y),), radius = scaled, 2 * width * _SCALE
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), color)
    else:
        pen.line(scaled, color, width * _SCALE)
