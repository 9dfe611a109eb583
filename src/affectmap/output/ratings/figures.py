"""The figures of the ratings report, sized for the full width of a printed page."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from affectmap.avd.scale import DIMENSIONS, Floats
from affectmap.output.figures import (
    AXIS_COLOR,
    GRID_COLOR,
    SERIES_COLORS,
    SERIES_MARKERS,
    TEXT_COLOR,
    use_figure_style,
)
from affectmap.output.palette import WORD_COLORS, assign_word_colors, assign_word_markers
from affectmap.utils.text import escape_control_characters

_CONTOUR_MASSES = (0.9, 0.7, 0.5)
_RECALL_LABELS = {
    "unweighted_recall": "Unweighted recall (%)",
    "weighted_recall": "Weighted recall (%)",
}

_WIDTH_INCHES = 7.2
_MAX_VECTOR_POINTS = 500


class WordStatistics(Protocol):
    """A corpus's name, the mean ratings of its words, and their densities."""

    @property
    def name(self) -> str: ...
    @property
    def words(self) -> pd.DataFrame: ...
    @property
    def densities(self) -> Mapping[str, Floats]: ...


def select_plotted_words(corpora: Sequence[WordStatistics]) -> list[str]:
    """Return the most frequent words that have a density, at most one for each color."""
    by_rank = zip_longest(*(corpus.densities for corpus in corpora))
    words = dict.fromkeys(word for rank in by_rank for word in rank if word is not None)
    return sorted(list(words)[: len(WORD_COLORS)])


@use_figure_style()
def word_map(corpora: Sequence[WordStatistics]) -> Figure:
    """Plot each word's mean and 50% density region, with one panel for each of `corpora`."""
    styles = _assign_styles(select_plotted_words(corpora))
    figure = Figure(figsize=(1.3 + 3.2 * len(corpora), 3.5))
    panels = figure.subplots(1, len(corpora), sharey=True, squeeze=False)[0]
    for axes, corpus in zip(panels, corpora, strict=True):
        _format_axes(axes, corpus.name)
        axes.set_xlabel("Valence")
        for word, (color, marker) in styles.items():
            if word in corpus.densities:
                _fill_contours(axes, corpus.densities[word], [0.5], color, opacity=0.16)
                _draw_contour(axes, corpus.densities[word], 0.5, color)
                axes.plot(
                    *_get_mean(corpus, word), marker, color=color, mec="white", ms=8, zorder=3
                )
    panels[0].set_ylabel("Arousal")
    handles = [Line2D([], [], color=color, marker=marker) for color, marker in styles.values()]
    panels[-1].legend(
        handles, map(_truncate, styles), loc="center left", bbox_to_anchor=(1.02, 0.5)
    )
    return figure


@use_figure_style()
def plot_word_densities(corpora: Sequence[WordStatistics]) -> Figure:
    """Plot a panel for each word: the first corpus's density shaded, and the second's outlined."""
    first, *others = corpora
    styles = _assign_styles(select_plotted_words(corpora))
    rows = math.ceil(len(styles) / 5)
    columns = math.ceil(len(styles) / rows)
    side = min(2.2, _WIDTH_INCHES / columns)
    figure = Figure(
        figsize=(side * columns + 0.4, (side + 0.25) * rows + 0.4 + 0.25 * len(others)),
        layout="compressed",
    )
    for index, (word, (color, _)) in enumerate(styles.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        _format_axes(axes, word)
        leftmost, lowest = index % columns == 0, index + columns >= len(styles)
        axes.tick_params(labelleft=leftmost, labelbottom=lowest)
        axes.set(xlabel="Valence" if lowest else "", ylabel="Arousal" if leftmost else "")
        if word in first.densities:
            _fill_contours(axes, first.densities[word], _CONTOUR_MASSES, color, opacity=0.27)
            axes.plot(
                *_get_mean(first, word), "o", color="white", mec=TEXT_COLOR, mew=0.7, ms=4, zorder=3
            )
        for other in others:
            if word in other.densities:
                _draw_contour(
                    axes, other.densities[word], 0.9, TEXT_COLOR, linestyle="dotted", width=0.8
                )
                _draw_contour(axes, other.densities[word], 0.5, TEXT_COLOR, width=0.9)
                axes.plot(*_get_mean(other, word), "+", color=TEXT_COLOR, zorder=4)
    if others:
        handles = [
            Patch(color=AXIS_COLOR, alpha=0.5, lw=0),
            Line2D([], [], color=TEXT_COLOR, marker="+", lw=0.9),
        ]
        names = [_truncate(corpus.name) for corpus in corpora]
        figure.legend(handles, names, loc="outside upper center", ncols=2)
    return figure


@use_figure_style()
def plot_ceiling(scores: pd.DataFrame, dummies: pd.DataFrame) -> Figure:
    """Plot each mapper's recalls on each subset of the dimensions, and the best dummy's."""
    subsets, mappers = scores["dimensions"].unique(), scores["mapper"].unique()
    rows = np.arange(len(subsets))
    offsets = np.linspace(-0.24, 0.24, len(mappers))
    figure = Figure(figsize=(_WIDTH_INCHES, 1.0 + 0.36 * len(subsets)))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, (recall, label) in zip(panels, _RECALL_LABELS.items(), strict=True):
        for row in rows[::2]:
            axes.axhspan(row - 0.5, row + 0.5, color=GRID_COLOR, alpha=0.45, lw=0)
        for mapper, offset, color, marker in zip(
            mappers, offsets, SERIES_COLORS, SERIES_MARKERS, strict=False
        ):
            percent = 100 * scores.loc[scores["mapper"] == mapper, recall]
            axes.plot(percent, rows + offset, marker, color=color, ms=4.5, label=mapper)
        axes.axvline(
            100 * dummies[recall].max(), color=AXIS_COLOR, ls="--", lw=1, label="best dummy"
        )
        axes.set(xlabel=label, ylim=(len(subsets) - 0.5, -0.5))
        axes.grid(axis="x")
        axes.tick_params(left=False)
    panels[0].set_yticks(rows, [subset.replace("+", " + ") for subset in subsets])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=5)
    return figure


@use_figure_style()
def plot_raters(raters: pd.DataFrame) -> Figure:
    """Plot each rater's bias against their CCC with the others. A small panel gets a legend."""
    dimensions = [name for name in DIMENSIONS if raters[f"{name}_ccc"].notna().any()]
    figure = Figure(figsize=(1.2 + 2 * len(dimensions), 2.5))
    panels = figure.subplots(1, len(dimensions), sharex=True, sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, dimensions, strict=True):
        points = raters[[f"{name}_bias", f"{name}_ccc"]].to_numpy()
        if len(raters) <= len(SERIES_MARKERS):
            for point, color, marker in zip(points, SERIES_COLORS, SERIES_MARKERS, strict=False):
                axes.plot(*point, marker, color=color)
        else:
            _scatter_raters(axes, points, raters["ratings"].to_numpy())
        axes.set(title=name, xlabel="Bias")
        axes.grid(axis="y")
    if handles := list(panels[0].lines):
        figure.legend(handles, map(_truncate, raters.index), loc="outside right center")
    for axes in panels:
        axes.axvline(0, color=AXIS_COLOR, lw=0.6, zorder=0)
    limit = max(0.09, *np.abs(panels[0].get_xlim()))
    panels[0].set(xlim=(-limit, limit), ylim=(min(0, panels[0].get_ylim()[0]), 1.03))
    panels[0].set_ylabel("CCC with the other raters")
    return figure


def _scatter_raters(axes: Axes, points: Floats, counts: Floats) -> None:
    is_dense = len(points) > _MAX_VECTOR_POINTS
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=(2 if is_dense else 8) + 60 * counts / counts.max(),
        color=SERIES_COLORS[1],
        alpha=0.25 if is_dense else 0.6,
        linewidths=0,
        rasterized=is_dense,
    )


def _assign_styles(words: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return a color and a marker for each word."""
    colors, markers = assign_word_colors(words), assign_word_markers(words)
    return {word: (colors[word], markers[word]) for word in words}


def _truncate(text: str) -> str:
    return escape_control_characters(text if len(text) <= 24 else text[:23] + "…")


def _get_mean(corpus: WordStatistics, word: str) -> tuple[float, float]:
    return corpus.words["valence"][word], corpus.words["arousal"][word]


def _format_axes(axes: Axes, title: str) -> None:
    axes.set(title=_truncate(title), xlim=(0, 1), ylim=(0, 1), aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    axes.spines[:].set_visible(True)
    axes.grid()


def _fill_contours(
    axes: Axes, density: Floats, probability_masses: Sequence[float], color: str, opacity: float
) -> None:
    for mass in probability_masses:
        levels = [_find_level(density, mass), math.inf]
        axes.contourf(density, levels, colors=[to_rgba(color, opacity)], extent=(0, 1, 0, 1))


def _draw_contour(
    axes: Axes,
    density: Floats,
    mass: float,
    color: str,
    linestyle: str = "solid",
    width: float = 1.3,
) -> None:
    levels = [_find_level(density, mass)]
    axes.contour(
        density, levels, colors=color, linestyles=linestyle, linewidths=width, extent=(0, 1, 0, 1)
    )


def _find_level(density: Floats, mass: float) -> float:
    """Return the contour level that encloses `mass`."""
    values = np.sort(density, axis=None)[::-1]
    return float(values[np.searchsorted(values.cumsum(), mass)])
