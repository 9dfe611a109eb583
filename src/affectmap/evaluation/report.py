"""The result of `evaluate`, with its report and figure."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import protect_corpora
from affectmap.errors import InputError
from affectmap.evaluation.scoring import DISTRIBUTION, Scores, WordScores
from affectmap.metrics.scores import Estimate, divide_or_nan
from affectmap.output.destination import IMAGE_FORMATS, ROW_FORMATS, choose_format, guard_output
from affectmap.output.document import Picture, Section, Table
from affectmap.output.report import Report
from affectmap.output.rows import write_frame
from affectmap.utils.files import StrPath
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELL_INCHES = 0.5
_MAX_ANNOTATED_WORDS = 20


@dataclass(frozen=True, eq=False)
class Evaluation(Report):
    """The scores and predictions of a training configuration or a trained model.

    Attributes:
        subject: What was scored, in a phrase.
        model: The name of the trained model, or None if each fold trained one.
        learned_from: The kinds of labels, and the corpora, that the model was trained on.
        scores: By test set. A cross-validation has one, `all`.
        breakdown: By `column=value`, for the columns in `by`.
        predictions: One row for each test clip.
        input_paths: The files and directories that were read, which no output may replace.
    """

    corpus: str
    subject: str
    model: str | None
    learned_from: str
    protocol: str
    seed: int
    scores: Mapping[str, Scores]
    breakdown: Mapping[str, Scores]
    predictions: pd.DataFrame
    notes: tuple[str, ...]
    input_paths: tuple[str, ...]

    def plot_confusion(self) -> "Figure":
        """Return the confusion matrix of each test set as a Matplotlib figure.

        Raises:
            InputError: No test clip is labeled with a scored word.
        """
        from affectmap.output.figures import use_figure_style

        matrices = {name: part.words.confusion for name, part in self.scores.items() if part.words}
        if not matrices:
            raise InputError(f"{self.corpus} has no word labels, so there is no confusion matrix.")
        title = f"{self.model} on {self.corpus}" if self.model else self.corpus
        with use_figure_style():
            return _plot_confusion(matrices, title)

    def write_confusion(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write `plot_confusion` as PDF, PNG or SVG. Arguments and errors are as in `write`."""
        from affectmap.output.figures import save_figure

        output_format = choose_format(Path(path).suffix[1:], Path(path), IMAGE_FORMATS)
        self._protect_inputs(Path(path))
        with guard_output(path, overwrite=overwrite):
            save_figure(self.plot_confusion(), path, output_format)

    def write_predictions(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write `predictions` as CSV, JSON Lines or Parquet. The rest is as in `write`."""
        output_format = choose_format(None, Path(path), ROW_FORMATS)
        self._protect_inputs(Path(path))
        with guard_output(path, overwrite=overwrite):
            write_frame(self.predictions, output_format, path)

    def _protect_inputs(self, output: Path | None) -> None:
        protect_corpora(output, self.input_paths)

    def _make_json_object(self) -> dict[str, Any]:
        content = dict(vars(self))
        del content["predictions"], content["input_paths"]
        return content

    def _format_header(self) -> tuple[str, str]:
        return f"Evaluation on {self.corpus}", (
            f"Scores of {self.subject}, which learned from {self.learned_from}. "
            f"{self.protocol}. Brackets hold 95% intervals from resampling speakers."
        )

    def _make_sections(self, has_pictures: bool) -> list[Section]:
        sections = [
            Section(f"Test set: {name}", _make_score_blocks(scores, self.model))
            for name, scores in self.scores.items()
        ]
        if has_pictures and any(scores.words for scores in self.scores.values()):
            from affectmap.output.figures import to_svg

            caption = "Confusion: the percentage, and number, of each true word's clips."
            sections.append(Section("Confusion", [Picture(caption, to_svg(self.plot_confusion()))]))
        if self.breakdown:
            sections.append(
                Section("By group", [_make_breakdown_table(self.breakdown, self.model)])
            )
        return [*sections, Section("Notes", self.notes)]


def _format_percent(score: float | Estimate, sign: str = "") -> str:
    estimate = score if isinstance(score, Estimate) else Estimate(score)
    return estimate.format(f"{sign}.1f", 100)


def _make_score_blocks(scores: Scores, model_name: str | None) -> list[str | Table]:
    blocks: list[str | Table] = [f"{scores.clips:,} clips by {scores.speakers:,} known speakers."]
    if scores.ccc:
        rows = [
            [name, ccc.format(".3f"), _format_percent(scores.interval_coverage[name])]
            for name, ccc in scores.ccc.items()
        ]
        blocks.append(Table("Dimensions", ["Dimension", "CCC", "In the 80% interval (%)"], rows))
    if scores.words:
        blocks += _make_word_blocks(scores.words, model_name or DISTRIBUTION)
    if scores.robustness:
        rows = [[name, _format_percent(value)] for name, value in scores.robustness.items()]
        caption = "Clips that stay within 0.05 in every dimension"
        blocks.append(Table(caption, ["Change", "Clips (%)"], rows))
    return blocks


def _make_word_blocks(words: WordScores, main_name: str) -> list[str | Table]:
    names = {route: route.replace("_", " ") for route in words.routes}
    names[DISTRIBUTION] = main_name
    routes = [
        [
            names[route] + (" (best)" if route == words.best_direct else ""),
            _format_percent(score.uar),
            _format_percent(score.weighted_recall),
            _format_percent(score.lead, "+") if score.lead else "",
        ]
        for route, score in words.routes.items()
    ]
    routes.append(["chance", _format_percent(words.chance), _format_percent(words.majority), ""])
    definitions = "; ".join(
        f"{names[key]} from {score.definitions}" for key, score in words.routes.items()
    )
    by_word = [
        [word, f"{score.clips:,}", *map(_format_percent, (score.recall, score.precision, score.f1))]
        for word, score in words.by_word.items()
    ]
    confusion = [[str(word), *map(str, row)] for word, row in words.confusion.iterrows()]
    coverage = words.accuracy_by_coverage
    return [
        Table(
            f"Words, on {words.clips:,} clips. Chance for weighted recall is the commonest word.",
            ["Route", "UAR (%)", "Weighted recall (%)", f"Lead of {main_name} in UAR"],
            routes,
        ),
        f"Word definitions, by route: {definitions}.",
        Table(
            f"Each word, for {main_name}",
            ["Word", "Clips", "Recall (%)", "Precision (%)", "F1 (%)"],
            by_word,
        ),
        f"{words.unsure:,} clips are unsure, and count above with their best word. The others are "
        f"right in {_format_percent(words.accuracy_when_sure)}% of cases. The expected "
        f"calibration error is {words.calibration_error:.3f}.",
        Table(
            "Accuracy on the most confident clips",
            ["Coverage (%)", *(f"{100 * value:.0f}" for value in coverage)],
            [["Accuracy (%)", *map(_format_percent, coverage.values())]],
        ),
        Table("Confusion: true words in rows", ["", *words.confusion.columns], confusion),
    ]


def _make_breakdown_table(groups: Mapping[str, Scores], model_name: str | None) -> Table:
    rated = [name for name in DIMENSIONS if any(name in part.ccc for part in groups.values())]
    rows = [
        [
            label,
            f"{part.clips:,}",
            f"{part.speakers:,}",
            _format_percent(part.words.routes[DISTRIBUTION].uar) if part.words else "-",
            f"{part.words.unsure:,}" if part.words else "-",
            *(f"{part.ccc[name].value:.3f}" if name in part.ccc else "-" for name in rated),
        ]
        for label, part in groups.items()
    ]
    columns = ["Group", "Clips", "Speakers", "UAR (%)", "Unsure"]
    columns += [f"CCC {name}" for name in rated]
    subject = f"The model {model_name}" if model_name else "The distribution route"
    return Table(f"{subject}, with the definitions above", columns, rows)


def _plot_confusion(matrices: Mapping[str, pd.DataFrame], title: str) -> "Figure":
    """Plot one row-normalized panel for each test set's counts, with true words in rows."""
    from matplotlib.figure import Figure

    from affectmap.output.figures import TEXT_COLOR

    words = [escape_control_characters(word) for word in next(iter(matrices.values())).columns]
    side_inches = 1.2 + _CELL_INCHES * min(len(words), _MAX_ANNOTATED_WORDS)
    figure = Figure((side_inches * len(matrices) + 0.9, side_inches), layout="compressed")
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (test_set, matrix) in zip(panels, matrices.items(), strict=True):
        counts = matrix.to_numpy()
        percentages = 100 * divide_or_nan(counts, counts.sum(axis=1, keepdims=True))
        mesh = axes.pcolormesh(percentages, cmap="Blues", vmin=0, vmax=100)
        if len(words) <= _MAX_ANNOTATED_WORDS:
            for row, column in np.argwhere(np.isfinite(percentages)):
                value = percentages[row, column]
                label = f"{value:.0f}%\n({counts[row, column]})"
                color = "w" if value > 55 else TEXT_COLOR
                axes.text(column + 0.5, row + 0.5, label, ha="center", va="center", c=color, size=8)
        centers = np.arange(len(words)) + 0.5
        axes.set_xticks(centers, words, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(centers, words)
        label = f"{title}: {test_set}" if len(matrices) > 1 else title
        axes.set_title(escape_control_characters(label))
        axes.set(xlabel="Predicted word", ylim=(len(words), 0), aspect="equal")
        axes.spines[:].set_visible(True)
    panels[0].set_ylabel("True word")
    figure.colorbar(mesh, ax=panels, label="Clips of the true word (%)")
    return figure
