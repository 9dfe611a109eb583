"""A lexicon as a table, or as a plot on the arousal–valence plane."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from affectmap.avd.lexicon import Lexicon
from affectmap.errors import InputError
from affectmap.inputs.lexicon import COLUMNS, make_lexicon_rows
from affectmap.output.destination import IMAGE_FORMATS, WORD_FORMATS, choose_format
from affectmap.output.palette import WORD_COLORS, assign_word_colors
from affectmap.output.rows import open_binary_output, write_rows
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLE_COLUMNS = ("word", "arousal", "valence", "dominance", "covered", "source")
_MAX_PLOTTED_WORDS = 200
_MAX_REGION_COUNT = len(WORD_COLORS)
_MEDIAN_RADIUS = np.sqrt(2 * np.log(2))  # It encloses half of a 2-D Gaussian.
_LINE_HEIGHT = 0.023
_LETTER_WIDTH = 0.0115


def write_words(
    lexicon: Lexicon, uncovered: Collection[str], path: Path | None, format_name: str | None
) -> None:
    """Write the words in one of `WORD_FORMATS`, to standard output if `path` is None."""
    format_name = choose_format(format_name, path, WORD_FORMATS)
    if format_name not in IMAGE_FORMATS:
        rows = (
            row | {"covered": row["word"] not in uncovered} for row in make_lexicon_rows(lexicon)
        )
        columns = {**COLUMNS, "covered": bool}
        if format_name == "table":
            columns = {name: kind for name, kind in columns.items() if name in _TABLE_COLUMNS}
        write_rows(rows, columns, format_name, path)
        return
    if len(lexicon) > _MAX_PLOTTED_WORDS:
        raise InputError(f"A plot holds {_MAX_PLOTTED_WORDS} words at most. Choose fewer words.")

    from affectmap.output.figures import encode_figure, use_figure_style

    with use_figure_style(), open_binary_output(path) as file:
        file.write(encode_figure(_plot_words(lexicon, uncovered), format_name))


def _plot_words(lexicon: Lexicon, uncovered: Collection[str]) -> "Figure":
    """Plot each word's center, hollow if it is `uncovered`, and the regions of a few words."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    from affectmap.output.figures import AXIS_COLOR

    figure = Figure(figsize=(6.4, 6.4))
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xlabel="Valence", ylabel="Arousal")
    axes.grid()
    shows_regions = len(lexicon) <= _MAX_REGION_COUNT
    angles = np.linspace(0, 2 * np.pi, 100)
    colors = assign_word_colors(lexicon)
    labels: list[tuple[float, float, float]] = []
    for word in sorted(lexicon.values(), key=lambda word: word.center[0]):
        color = colors[word.name]
        arousal, valence = np.nan_to_num(word.center[:2], nan=0.5)
        if shows_regions:
            edge = (
                np.linalg.cholesky(word.covariance[:2, :2])
                @ [np.cos(angles), np.sin(angles)]
                * _MEDIAN_RADIUS
            )
            axes.fill(valence + edge[1], arousal + edge[0], color=color, alpha=0.15, lw=0)
        axes.plot(
            valence, arousal, "o", color=color, mfc="white" if word.name in uncovered else color
        )
        left, height = valence + 0.012, arousal
        right = left + _LETTER_WIDTH * len(word.name)
        for start, end, other_height in labels[-20:]:  # Avoid the labels just below.
            if start < right and left < end and abs(height - other_height) < _LINE_HEIGHT:
                height = other_height + _LINE_HEIGHT
        labels.append((left, right, height))
        axes.plot([valence, left], [arousal, height], color=AXIS_COLOR, lw=0.5, zorder=1)
        axes.text(left, height, escape_control_characters(word.name), va="center", size=8)
    if uncovered:
        key = Line2D([], [], marker="o", color=AXIS_COLOR, mfc="white", ls="")
        axes.legend([key], ["hardly covered by the training ratings"], loc="lower right")
    return figure
