"""The tables and figures of a study's report. HTML, text and LaTeX share the tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from affectmap.avd.scale import DIMENSIONS
from affectmap.evaluation.scoring import DISTRIBUTION, REPORTED_COVERAGES
from affectmap.metrics.scores import Estimate
from affectmap.output.document import Table
from affectmap.output.figures import (
    AXIS_COLOR,
    SERIES_COLORS,
    SERIES_MARKERS,
    to_svg,
    use_figure_style,
)
from affectmap.study.experiments import CEILING, DIRECT, DUMMY, GRID

_NOT_RUN = "not run"

Record = Mapping[Any, Any]

_MEASURES = {"uar": "Unweighted recall (%)", "weighted_recall": "Weighted recall (%)"}


def format_score(row: Record, measure: str, *, intervals: bool = True, sign: str = "") -> str:
    """Format a CCC with three decimals, and any other score as a percentage."""
    if row.get("reason"):
        return _NOT_RUN
    score = Estimate.from_columns(row, measure) if intervals else Estimate(row[measure])
    is_ccc = measure.endswith(DIMENSIONS) or str(row.get("measure")).startswith("ccc")
    return score.format(f"{sign}.3f") if is_ccc else score.format(f"{sign}.1f", 100)


def format_model_name(row: Record) -> str:
    return f"{row['features']}, {row['head']}"


def select_rows(table: pd.DataFrame, *experiments: str) -> pd.DataFrame:
    return table[table["experiment"].isin(experiments)]


def sort_routes(grid: pd.DataFrame) -> list[str]:
    """Return the direct route, then the mappers, then the distribution."""
    ranks = {DIRECT: 0, DISTRIBUTION: 2}
    return sorted(grid["route"].unique(), key=lambda route: ranks.get(route, 1))


def make_grid_table(
    scores: pd.DataFrame, measure: str, routes: Sequence[str], *, intervals: bool = True
) -> Table:
    """Return a table with features and heads in rows, and routes in columns."""
    grid = select_rows(scores, GRID)
    grid = grid[grid["route"].isin(routes)]
    cells: dict[str, dict[str, str]] = {}
    for row in grid.to_dict("records"):
        by_route = cells.setdefault(format_model_name(row), {})
        by_route[row["route"]] = format_score(row, measure, intervals=intervals)
    caption = _MEASURES.get(measure, "Share of the direct classifier's unweighted recall (%)")
    rows = [[name, *(row.get(route, "-") for route in routes)] for name, row in cells.items()]
    return Table(caption, ["Features, head", *routes], rows)


def make_ccc_table(scores: pd.DataFrame) -> Table:
    grid, rows = select_rows(scores, GRID), {}
    for row in grid[grid["route"] != DIRECT].to_dict("records"):
        # Ridge's point is the mean of its distribution, so its routes share one row.
        is_point = row["route"] != DISTRIBUTION and row["head"] != "ridge"
        name = f"{format_model_name(row)}, {'regressor' if is_point else DISTRIBUTION}"
        rows[name] = [name, *(format_score(row, f"ccc_{dimension}") for dimension in DIMENSIONS)]
    caption = "Concordance with the ratings (CCC)"
    return Table(caption, ["Features, head, objective", *DIMENSIONS], list(rows.values()))


def make_bounds_table(scores: pd.DataFrame) -> Table:
    names = {DUMMY: "Dummy", CEILING: "True ratings"}
    rows = [
        [f"{names[row['experiment']]}, {row['route']}", *(format_score(row, m) for m in _MEASURES)]
        for row in select_rows(scores, DUMMY, CEILING).to_dict("records")
    ]
    caption = "Dummies, and the ceiling: each mapper on the true ratings"
    return Table(caption, ["", *_MEASURES.values()], rows)


def iter_future_work_tables(variants: pd.DataFrame) -> Iterator[Table]:
    records = variants.to_dict("records")
    prefix = f"Each option on {format_model_name(records[0])}"
    words = [
        [
            f"{row['variant']}, {row['route']}",
            format_score(row, "uar"),
            format_score(row, "gain", sign="+"),
        ]
        for row in records
    ]
    yield Table(f"{prefix}: unweighted recall", ["Option, route", "Recall (%)", "Change"], words)
    dimensions = [
        [
            f"{row['variant']}, {DISTRIBUTION if row['route'] == DISTRIBUTION else 'regressor'}",
            *(format_score(row, f"gain_{name}", sign="+") for name in DIMENSIONS),
        ]
        for row in records
        if row["route"] != DIRECT
    ]
    if dimensions:
        yield Table(f"{prefix}: change in CCC", ["Option, objective", *DIMENSIONS], dimensions)


def make_rejection_table(curves: pd.DataFrame) -> Table:
    points = curves[curves["coverage"].isin(REPORTED_COVERAGES)]
    rows = [
        [str(route), *(f"{100 * accuracy:.1f}" for accuracy in curve["accuracy"])]
        for route, curve in points.groupby("route", sort=False)
    ]
    model_name = format_model_name(curves.iloc[0].to_dict())
    return Table(
        f"Reject option on {model_name}: accuracy (%) by the share of clips that are kept",
        ["Route", *(f"{share:.0%}" for share in REPORTED_COVERAGES)],
        rows,
    )


def make_unseen_table(unseen: pd.DataFrame, caption: str, *, with_control: bool) -> Table:
    measures = {"precision": "Precision (%)", "recall": "Recall (%)"}
    control = {"seen_precision": "Precision if seen", "seen_recall": "Recall if seen"}
    control = control if with_control else {}
    rows = [
        [
            f"{row['head']}, {row['route']}: {row['variant']}",
            *(format_score(row, measure) for measure in measures),
            *(format_score(row, measure, intervals=False) for measure in control),
        ]
        for row in unseen.sort_values(["head", "route", "variant"]).to_dict("records")
    ]
    columns = ["Head, route: word", *measures.values(), *control.values()]
    return Table(f"{caption}, on {unseen['features'].iloc[0]}", columns, rows)


def make_published_table(published: pd.DataFrame) -> Table:
    rows = [
        [
            f"{row['result']}, {row['measure'].replace('_', ' ').replace('ccc', 'CCC')}",
            f"{row['paper'] * (1 if row['measure'].startswith('ccc') else 100):g}",
            _NOT_RUN if math.isnan(row["ours"]) else format_score(row, "ours"),
        ]
        for row in published.to_dict("records")
    ]
    caption = "The paper's figures for IEMOCAP, and ours for the same cell (wav2vec2, mlp)"
    return Table(caption, ["", "Paper", "Here"], rows)


def make_confusion_table(counts: pd.DataFrame, words: Sequence[str]) -> Table:
    first = counts.iloc[0].to_dict()
    matrix = counts.pivot(index="true_word", columns="word", values="clips")
    matrix = matrix.reindex(index=list(words), columns=list(words)).fillna(0).astype(int)
    rows = [[str(word), *map(str, row)] for word, row in matrix.iterrows()]
    return Table(
        f"{format_model_name(first)}, {first['route']}: true words in rows", ["", *words], rows
    )


def plot_routes(grid: pd.DataFrame, routes: list[str], lines: dict[str, float]) -> bytes:
    """Plot each model's UAR by route, with intervals, and a vertical line for each of `lines`."""
    names = grid.apply(format_model_name, axis=1)
    order = list(dict.fromkeys(names))
    with use_figure_style():
        figure = Figure((7.5, 1.2 + 0.36 * len(order)))
        axes = figure.subplots()
        for index, route in enumerate(routes):
            rows = grid[grid["route"] == route]
            offset = 0.24 * (index - (len(routes) - 1) / 2)
            positions = names[rows.index].map(order.index) + offset
            color, marker = SERIES_COLORS[index], SERIES_MARKERS[index]
            axes.hlines(positions, 100 * rows["uar_low"], 100 * rows["uar_high"], color, alpha=0.4)
            axes.plot(100 * rows["uar"], positions, marker, color=color, ms=5, label=route)
        for style, (label, value) in zip((":", "--"), lines.items(), strict=False):
            axes.axvline(100 * value, color=AXIS_COLOR, linestyle=style, linewidth=1, label=label)
        axes.set_yticks(range(len(order)), order)
        axes.set(xlabel="Unweighted recall (%)", ylim=(len(order) - 0.5, -0.5))
        axes.grid(axis="x")
        figure.legend(loc="outside upper center", ncols=len(routes) + len(lines))
    return to_svg(figure)


def plot_rejection(curves: pd.DataFrame, routes: list[str]) -> bytes:
    with use_figure_style():
        figure = Figure((6, 3))
        axes = figure.subplots()
        for route, color, marker in zip(routes, SERIES_COLORS, SERIES_MARKERS, strict=False):
            curve = 100 * curves.loc[curves["route"] == route, ["coverage", "accuracy"]]
            axes.plot(*curve.to_numpy().T, color=color, marker=marker, ms=4, label=route)
        axes.set(xlabel="Clips kept, most confident first (%)", ylabel="Accuracy (%)")
        axes.grid()
        axes.legend()
    return to_svg(figure)
