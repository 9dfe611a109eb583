"""The figures of `summarize` and `compare`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from affectmap.metrics.scores import format_number
from affectmap.output.figures import AXIS_COLOR, TEXT_COLOR, use_figure_style
from affectmap.output.palette import assign_word_colors
from affectmap.statistics.report import shorten_label
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from affectmap.statistics.comparison_report import Comparison

_FIGURE_WIDTH_INCHES = 9.0
_TITLE_CHARACTERS, _FOOTNOTE_CHARACTERS = 100, 150


@use_figure_style()
def plot_summary(
    labeled_groups: Sequence[tuple[str, dict[Any, Any]]],
    dimensions: Sequence[str],
    words: Sequence[str],
    title: str,
    footnote: str,
) -> Figure:
    """Draw a panel for each dimension and one for the words' shares."""
    labels, rows = zip(*labeled_groups, strict=True)
    groups, positions = pd.DataFrame(rows), np.arange(len(rows))
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 1.1 + 0.25 * max(len(rows), 3)))
    *panels, word_panel = figure.subplots(1, len(dimensions) + 1, sharey=True)
    for axes, dimension in zip(panels, dimensions, strict=True):
        names = ("p5", "p95", "mean", "mean_low", "mean_high")
        p5, p95, mean, low, high = (groups[f"{dimension}_{name}"] for name in names)
        axes.hlines(positions, p5, p95, color=AXIS_COLOR, alpha=0.3, lw=7)
        axes.hlines(positions, low, high, color=TEXT_COLOR, lw=1.2)
        axes.plot(mean, positions, "o", color=TEXT_COLOR, markersize=3.5)
        axes.set_title(dimension.capitalize())
        _set_unit_axis(axes)
        axes.grid(axis="x")
    shares = {word: groups[f"share_{word}"].tolist() for word in words}
    _draw_word_shares(word_panel, shares)
    counts = groups["clip_count"]
    ticks = [f"{shorten_label(label)} (n={n:,})" for label, n in zip(labels, counts, strict=True)]
    panels[0].set_yticks(positions, ticks)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    _add_captions(figure, title, footnote)
    return figure


@use_figure_style()
def plot_comparison(
    comparison: "Comparison", max_point_count: int, title: str, footnote: str
) -> Figure:
    """Draw a column for each dimension, and one for the distances and words."""
    row_count = 2 if comparison.pair_count else 1
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 0.8 + 2 * row_count))
    grid = figure.subplots(row_count, len(comparison.dimensions) + 1, squeeze=False)
    if comparison.distance:
        pairs = comparison.pairs
        points = pairs.sample(min(len(pairs), max_point_count), random_state=0)
        for axes, (name, row) in zip(grid[0], comparison.dimensions.iterrows(), strict=False):
            _draw_pairs(axes, points, str(name), row["correlation"])
        grid[0, 0].set_ylabel("B")
        distances = pairs["distance"].dropna()
        grid[0, -1].hist(distances, 20, range=(0, max(distances.max(), 0.1)), color=AXIS_COLOR)
        grid[0, -1].axvline(comparison.distance.value, color=TEXT_COLOR)
        grid[0, -1].set(title=f"Distance, mean {comparison.distance.value:.3f}", ylabel="Pairs")
    max_percentage = 100 * np.max(list(comparison.histograms.values()))
    for axes, (name, histograms) in zip(grid[-1], comparison.histograms.items(), strict=False):
        percentages_a, percentages_b = 100 * np.array(histograms)
        edges = np.linspace(0, 1, len(percentages_a) + 1)
        axes.stairs(percentages_a, edges, fill=True, color=AXIS_COLOR, alpha=0.35, label="A")
        axes.stairs(percentages_b, edges, color=TEXT_COLOR, lw=1.2, label="B")
        shift = comparison.dimensions["shift"][name]
        axes.set(title=f"{name.capitalize()}, shift {shift:+z.2f}", ylim=(0, 1.2 * max_percentage))
        _set_unit_axis(axes)
    grid[-1, 0].set_ylabel("Share (%)")
    grid[-1, 0].legend(loc="upper center", ncols=2, borderaxespad=0)
    shares = comparison.words[["share_a", "share_b"]]
    _draw_word_shares(grid[-1, -1], {str(word): row.tolist() for word, row in shares.iterrows()})
    grid[-1, -1].set(yticks=[0, 1], yticklabels=["A", "B"], ylim=(1.6, -0.6))
    _add_captions(figure, title, footnote)
    return figure


def _draw_pairs(axes: Axes, pairs: pd.DataFrame, dimension: str, correlation: float) -> None:
    axes.axline((0, 0), (1, 1), color=AXIS_COLOR, lw=0.6)
    opacity = np.clip(8 / np.sqrt(len(pairs)), 0.2, 0.9)
    values_a, values_b = pairs[f"{dimension}_a"], pairs[f"{dimension}_b"]
    axes.scatter(values_a, values_b, s=7, color=TEXT_COLOR, alpha=opacity, lw=0)
    title = f"{dimension.capitalize()}, r = {format_number(correlation)}"
    axes.set(title=title, xlabel="A", ylim=(0, 1), yticks=[0, 0.5, 1])
    axes.set_yticklabels(["0", "0.5", "1"])
    _set_unit_axis(axes)


def _set_unit_axis(axes: Axes) -> None:
    """Give the x axis the range and ticks of a dimension."""
    axes.set_xlim(0, 1)
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])


def _add_captions(figure: Figure, title: str, footnote: str) -> None:
    figure.suptitle(textwrap.fill(escape_control_characters(title), _TITLE_CHARACTERS), size=11)
    figure.supxlabel(
        textwrap.fill(escape_control_characters(footnote), _FOOTNOTE_CHARACTERS),
        size=7.5,
        color=AXIS_COLOR,
    )


def _draw_word_shares(axes: Axes, shares: Mapping[str, Sequence[float]]) -> None:
    """Draw a stacked bar at y = 0, 1, ... from each word's shares, and a legend on the right."""
    colors = assign_word_colors(shares)
    percentages = 100 * np.nan_to_num(np.array(list(shares.values()), float))
    left_edges = np.cumsum(percentages, axis=0) - percentages
    positions = np.arange(percentages.shape[1])
    bars = [
        axes.barh(positions, widths, 0.7, left, color=colors[word], edgecolor="white", lw=0.5)
        for word, widths, left in zip(shares, percentages, left_edges, strict=True)
    ]
    axes.set(xlim=(0, 100), xticks=[0, 50, 100], title="Words (%)")
    axes.legend(
        bars,
        map(shorten_label, shares),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + (len(shares) - 1) // max(8, len(positions)),
        handlelength=1,
    )
