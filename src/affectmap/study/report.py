"""The result of `run_study`, with its report and output directory."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from affectmap.errors import InputError
from affectmap.evaluation.scoring import DISTRIBUTION
from affectmap.output.document import (
    Picture,
    Section,
    Table,
    render_json,
    render_latex,
    render_page,
    render_text,
)
from affectmap.output.rows import write_frame
from affectmap.study import report_blocks as blocks
from affectmap.study.experiments import (
    CEILING,
    DIRECT,
    DUMMY,
    FUTURE_WORK,
    GRID,
    PAPER_UNSEEN,
    UNSEEN,
)
from affectmap.study.report_blocks import format_model_name, format_score, select_rows
from affectmap.utils.files import write_text

Block = str | Table | Picture

_TABLE_NAMES = ("scores", "unseen", "confusions", "rejection")
_OUTPUT_NAMES = [f"{name}.csv" for name in (*_TABLE_NAMES, "published")]
_OUTPUT_NAMES += ["predictions", "report.html", "settings.json", "tables.tex"]
_MAX_STEM_LENGTH = 100
_PREDICTION_FILE_PREFIXES = ("grid-", "future-work-", "unseen-word-", "paper-s-unseen-word-")
_NON_MAPPER_ROUTES = (DIRECT, DISTRIBUTION)

_ROUTES_TEXT = (
    "There are three ways to a word. The direct classifier is trained on the words. The paper's "
    "route regresses to one point of arousal, valence and dominance, and a mapper names that "
    "point: those columns have the mapper's name. The distribution route predicts a distribution "
    "over the same space, and adds up its mass in each word's region. The last two learn from "
    "ratings alone. For ridge, the direct classifier is a logistic regression, and the point is "
    "the mean of the distribution."
)
_CHANGES_TEXT = (
    "A change is the paired difference from the same network without the option. One whose "
    "interval holds 0 may be chance, and the intervals leave out the variation from seed to seed."
)
_UNSEEN_TEXT = (
    "Each word in turn is left out: the model sees none of its clips, and the word is added by "
    "its definition alone. The last two columns are the same model with those clips in training. "
    "A word that is never given has no precision, and one hardly ever given has no interval."
)
_PUBLISHED_TEXT = (
    "The paper's CCCs are as printed. Against other published results, its arousal and valence "
    "look swapped. It does not say which split it used."
)
_FILES_TEXT = (
    "Beside this page, scores.csv, unseen.csv, rejection.csv and confusions.csv hold every figure "
    "for every cell, tables.tex these tables, predictions/ each clip's result in each cell, and "
    "settings.json the full settings."
)


@dataclass(frozen=True, eq=False)
class Study:
    """The tables of a study. `str` gives the main ones as text.

    Rows are keyed by `test`, `experiment`, `features`, `head`, `variant` and `route`. A score `x`
    has its 95% interval in `x_low` and `x_high`. Recalls, precisions and shares are fractions.

    Attributes:
        scores: `uar`, `weighted_recall`, `ccc_<dimension>`; in the grid the `share`
            of the direct classifier's UAR; in future work the `gain` in UAR and `gain_<dimension>`
            in CCC over the plain network. A row that could not run has only a `reason`.
        unseen: With the word as the variant: its `precision` and `recall`, and
            `seen_precision` and `seen_recall` when its clips are in training.
        confusions: By `true_word` and `word`: the number of `clips`.
        rejection: By `coverage`: the `accuracy` on that most confident share of the
            clips, and the confidence `threshold` that keeps them.
        published: For IEMOCAP, each published value with ours. Otherwise empty.
        predictions: For each cell, a row for each tested clip with every route's word.
        guesses: With the preset `paper`, our assumptions about what the paper leaves open.
    """

    corpus: str
    protocol: str
    words: tuple[str, ...]
    settings: Mapping[str, Any]
    scores: pd.DataFrame
    unseen: pd.DataFrame
    confusions: pd.DataFrame
    rejection: pd.DataFrame
    published: pd.DataFrame
    predictions: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]
    guesses: tuple[str, ...]

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `scores` and `unseen` that have a `reason` instead of scores."""
        rows = pd.concat([self.scores, self.unseen], ignore_index=True)
        return rows[rows["reason"] != ""]

    def __str__(self) -> str:
        sections = []
        for test_set in _list_test_sets(self):
            content: list[Block] = list(test_set.iter_findings())
            if routes := blocks.sort_routes(test_set.grid):
                content.append(
                    blocks.make_grid_table(test_set.scores, "uar", routes, intervals=False)
                )
            content.append(blocks.make_ccc_table(test_set.scores))
            sections.append(Section(test_set.format_title("Results"), content))
        return render_text(*_format_header(self), [*sections, *_iter_closing_sections(self)])


def check_output_directory(directory: Path, inputs: Iterable[str], *, overwrite: bool) -> None:
    """Raise `InputError` if writing a study to `directory` could replace another file.

    Files of an earlier study may be replaced, and with `overwrite` any file but one of `inputs`.
    """
    paths = [path for name in _OUTPUT_NAMES if (path := directory / name).exists()]
    for source in inputs:
        file = Path(source if Path(source).exists() else source.rpartition("@")[0])
        if file.is_file() and any(map(file.samefile, paths)):
            raise InputError(f"The study would replace its input {file}. Change `output`.")
    if directory.is_file():
        raise InputError(f"{directory} is a file. Name a directory as `output`.")
    if overwrite or not directory.exists() or not any(directory.iterdir()):
        return
    is_study = (directory / "fits").is_dir() and not paths  # Interrupted before it wrote results.
    with suppress(OSError, ValueError, TypeError):
        settings = json.loads((directory / "settings.json").read_bytes())
        is_study = {"affectmap", "cells"} <= set(settings)
    if not is_study:
        raise InputError(
            f"{directory} is not empty and is not a study. Name a new directory, or pass "
            "`overwrite=True`."
        )


def write_study(study: Study, directory: Path) -> None:
    """Write the tables and the report, and remove stale prediction files of an earlier study."""
    write_text(directory / "settings.json", render_json(study.settings))
    for name in _TABLE_NAMES:
        write_frame(getattr(study, name), "csv", directory / f"{name}.csv")
    if len(study.published):
        write_frame(study.published, "csv", directory / "published.csv")
    else:
        (directory / "published.csv").unlink(missing_ok=True)

    files: dict[str, Path] = {}
    for name, table in study.predictions.items():
        stem = re.sub(r"\W+", "-", name.lower())[:_MAX_STEM_LENGTH]
        stem += f"-{len(files)}" if stem in files else ""
        files[stem] = directory / "predictions" / f"{stem}.csv"
        write_frame(table, "csv", files[stem])
    for path in (directory / "predictions").glob("*.csv"):
        if path.stem not in files and path.stem.startswith(_PREDICTION_FILE_PREFIXES):
            path.unlink()

    sections, tables = [], []
    for test_set in _list_test_sets(study):
        prefix = test_set.format_title(study.corpus)
        for section in test_set.iter_sections():
            sections.append(section)
            tables += [
                replace(block, caption=f"{prefix}. {block.caption}")
                for block in section.blocks
                if isinstance(block, Table)
            ]
    if len(study.published):
        tables.append(blocks.make_published_table(study.published))
    latex = "\n".join(map(render_latex, tables))
    write_text(directory / "tables.tex", f"% Needs \\usepackage{{booktabs}}.\n{latex}")
    sections += [
        *_iter_closing_sections(study),
        Section("Settings", [*_iter_settings_blocks(study.settings), _FILES_TEXT]),
    ]
    write_text(directory / "report.html", render_page(*_format_header(study), sections))


@dataclass(frozen=True, eq=False)
class _TestSetReport:
    study: Study
    name: str

    @property
    def scores(self) -> pd.DataFrame:
        return self._filter_rows(self.study.scores)

    @property
    def grid(self) -> pd.DataFrame:
        return select_rows(self.scores, GRID).dropna(subset="uar")

    @property
    def routes(self) -> list[str]:
        """The routes of the summary: direct, the first mapper, and the distribution."""
        order = blocks.sort_routes(self.grid)
        mappers = [route for route in order if route not in _NON_MAPPER_ROUTES]
        return [route for route in order if route not in mappers[1:]]

    def format_title(self, title: str) -> str:
        return f"{title}: {self.name}" if self.study.scores["test"].nunique() > 1 else title

    def iter_findings(self) -> Iterator[str]:
        for route in self.routes:
            rows = self.grid[self.grid["route"] == route]
            best, shares = rows.nlargest(1, "uar").to_dict("records")[0], rows["share"].dropna()
            name = {DIRECT: "Direct classifier", DISTRIBUTION: "Distribution"}
            text = (
                f"{name.get(route, f'Regressor with the {route} mapper')}: the highest unweighted "
                f"recall is {format_score(best, 'uar')}, with {format_model_name(best)}."
            )
            if len(shares):
                text += f" Its median share of the direct classifier's is {shares.median():.0%}."
            yield text

    def iter_sections(self) -> Iterator[Section]:
        parts = {
            "Summary": self._iter_summary_blocks(),
            "Words": self._iter_word_blocks(),
            "Mappers": self._iter_mapper_blocks(),
            "Dimensions": [blocks.make_ccc_table(self.scores)],
            "Future work": self._iter_future_work_blocks(),
            "Unseen words": self._iter_unseen_blocks(),
            "Confusions": self._iter_confusion_blocks(),
        }
        for title, content in parts.items():
            if content_list := list[Block](content):
                yield Section(self.format_title(title), content_list)

    def _filter_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["test"] == self.name]

    def _iter_summary_blocks(self) -> Iterator[Block]:
        if not self.routes:
            return
        yield _ROUTES_TEXT
        yield from self.iter_findings()
        yield "The highest of several test scores is a little optimistic."
        if (self.scores["reason"] != "").any():
            yield "Some cells did not run. The reasons are near the end, under Not run."
        lines = {
            label: rows["uar"].iloc[0]
            for label, experiment in (("chance", DUMMY), ("true ratings", CEILING))
            if len(rows := select_rows(self.scores, experiment).dropna(subset="uar"))
        }
        caption = "Unweighted recall of each route, with 95% intervals."
        yield Picture(caption, blocks.plot_routes(self.grid, self.routes, lines))

    def _iter_word_blocks(self) -> Iterator[Block]:
        if not self.routes:
            return
        yield f"{self.grid['clips'].max():,} clips of {', '.join(self.study.words)}."
        yield from self._iter_grid_tables(self.routes)
        yield blocks.make_bounds_table(self.scores)

    def _iter_mapper_blocks(self) -> Iterator[Block]:
        mappers = [
            route for route in blocks.sort_routes(self.grid) if route not in _NON_MAPPER_ROUTES
        ]
        if len(mappers) > 1:
            yield "The same regressors, with each mapper."
            for table in self._iter_grid_tables(mappers):
                yield replace(table, caption=f"{table.caption}, by mapper")

    def _iter_grid_tables(self, routes: list[str]) -> Iterator[Table]:
        yield blocks.make_grid_table(self.scores, "uar", routes)
        yield blocks.make_grid_table(self.scores, "weighted_recall", routes)
        if self.grid["share"].notna().any():
            yield blocks.make_grid_table(self.scores, "share", [r for r in routes if r != DIRECT])

    def _iter_future_work_blocks(self) -> Iterator[Block]:
        if len(variants := select_rows(self.scores, FUTURE_WORK)):
            yield _CHANGES_TEXT
            yield from blocks.iter_future_work_tables(variants)
        curves = self._filter_rows(self.study.rejection)
        if len(curves):
            # The last features, and their head with the most routes that give a confidence.
            curves = curves[curves["features"] == curves["features"].iloc[-1]]
            curves = curves[curves["head"] == curves.groupby("head", sort=False).size().idxmax()]
            table = blocks.make_rejection_table(curves)
            yield table
            routes = [route for route in self.routes if route in set(curves["route"])]
            yield Picture("Accuracy against coverage.", blocks.plot_rejection(curves, routes))

    def _iter_unseen_blocks(self) -> Iterator[Block]:
        unseen = self._filter_rows(self.study.unseen)
        if len(rows := select_rows(unseen, UNSEEN)):
            yield _UNSEEN_TEXT
            yield blocks.make_unseen_table(
                rows, "Finding a word that was not in training", with_control=True
            )
        if len(rows := select_rows(unseen, PAPER_UNSEEN)):
            caption = "As in the paper: trained on four classes, tested on five"
            yield blocks.make_unseen_table(rows, caption, with_control=False)

    def _iter_confusion_blocks(self) -> Iterator[Block]:
        counts = select_rows(self._filter_rows(self.study.confusions), GRID)
        if self.routes:
            yield "The best model of each route. confusions.csv has every cell's."
        for route in self.routes:
            best = self.grid[self.grid["route"] == route].nlargest(1, "uar")
            rows = counts.merge(best[["features", "head", "route"]])
            yield blocks.make_confusion_table(rows, self.study.words)


def _list_test_sets(study: Study) -> list[_TestSetReport]:
    return [_TestSetReport(study, name) for name in study.scores["test"].unique()]


def _format_header(study: Study) -> tuple[str, str]:
    lead = (
        f"{study.protocol}. Direct classifiers learned from words, and the other models from "
        f"ratings alone. Word definitions: {study.settings['definitions']}. Brackets hold 95% "
        "intervals from resampling speakers."
    )
    return f"Study of {study.corpus}", lead


def _iter_closing_sections(study: Study) -> Iterator[Section]:
    if len(study.published):
        yield Section(
            "Beside the paper", [blocks.make_published_table(study.published), _PUBLISHED_TEXT]
        )
    if study.guesses:
        yield Section("What we had to guess", study.guesses)
    if reasons := [
        f"{_describe_cells(failed)}: {reason}"
        for reason, failed in study.failures.groupby("reason", sort=False)
    ]:
        yield Section("Not run", reasons)
    if study.notes:
        yield Section("Notes", study.notes)


def _describe_cells(rows: pd.DataFrame) -> str:
    features, heads, variants = (
        ", ".join(filter(None, rows[column].unique())) for column in ("features", "head", "variant")
    )
    name = f"{features} with {heads}" if features else "Ceiling"
    return f"{name} ({variants})" if variants else name


def _iter_settings_blocks(settings: Mapping[str, Any]) -> Iterator[Block]:
    keys = ("preset", "protocol", "clips", "definitions", "seed", "epochs", "device")
    yield "; ".join(f"{name}: {settings[name]}" for name in keys).capitalize() + "."
    for label, encoder in settings["features"].items():
        if encoder and encoder["checkpoint"]:
            layers = ", ".join(map(str, encoder["layers"]))
            weights = f"{encoder['checkpoint']} at {encoder['revision'][:12]}"
            yield f"{label}: {weights}, layers {layers}."
