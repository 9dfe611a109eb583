"""What inference produces: predictions, the results that words make of them, and summaries."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from affectmap.audio.signal import SAMPLE_RATE
from affectmap.audio.windowing import MIN_WINDOW_SAMPLES
from affectmap.avd.results import Result, Results, Status, extract_note
from affectmap.avd.scale import Floats
from affectmap.model.classifier import WordClassifier
from affectmap.model.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

_COPIED_FIELDS = (
    "file",
    "start",
    "end",
    "speaker",
    "text",
    "speech_seconds",
    "channel",
    "adapted",
    "base_directory",
)


@dataclass(frozen=True, kw_only=True)
class ClipResult(Result):
    """A `Result`, and what came with its recording.

    Attributes:
        columns: The other columns of its manifest or shard, and its `id`.
        strangeness: Above 1 if the audio is unlike the model's training data.
        model_id: The id of the model that gave it.
        embedding: The encoder's features, averaged over the speech, if they were asked for.
    """

    columns: Mapping[str, Any] = field(default_factory=dict)
    strangeness: float | None = field(default=None, repr=False, compare=False)
    model_id: str | None = field(default=None, repr=False, compare=False)
    embedding: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)

    @property
    def id(self) -> Any:
        """The `id` that came with the recording, or None."""
        return self.columns.get("id")

    @property
    def posterior(self) -> Posterior | None:
        """The distribution and its out-of-distribution score, or None if there are no values."""
        if self.distribution is None or self.strangeness is None:
            return None
        return Posterior(self.distribution, self.strangeness)

    @property
    def note(self) -> str | None:
        """The part of a scored result's `message` that concerns the audio, not the words."""
        return None if self.distribution is None else extract_note(self.status, self.message)

    @property
    def rejection_reason(self) -> str | None:
        """The part of `message` that says why the status is `unsure`."""
        if self.status != Status.UNSURE or not self.message:
            return None
        return self.message.removesuffix(f"; {self.note}") if self.note else self.message


class Label(NamedTuple):
    """A result's word, that word's probability, and why it is `unsure`, if it is."""

    word: str
    confidence: float
    rejection_reason: str | None


class ClipResults(Results):
    """`Results` whose DataFrame ends with the columns that came with the recordings."""

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the columns that `Analyzer.analyze_to_file` writes."""
        import pandas as pd

        others = [result.columns if isinstance(result, ClipResult) else {} for result in self]
        return super().to_dataframe().join(pd.DataFrame(others))


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """A clip's or a segment's row before any words are chosen. See `ClipResult` for most fields.

    Attributes:
        posterior: None unless the status is `ok`.
        note: A note on the audio, such as a truncation, with which the result's `message` ends.
        is_continuation: Whether it is to be smoothed with the speaker's previous timeline row.
    """

    file: str | None = None
    start: float | None = None
    end: float | None = None
    speaker: str | None = None
    text: str | None = None
    channel: int | None = None
    base_directory: str | None = None
    status: Status = Status.OK
    message: str | None = None
    note: str | None = None
    posterior: Posterior | None = None
    embedding: NDArray[np.float32] | None = None
    speech_seconds: float | None = None
    adapted: bool = False
    is_continuation: bool = False

    @classmethod
    def from_result(cls, result: ClipResult) -> Self:
        """Return the prediction that `to_result` made `result` from."""
        names = (*_COPIED_FIELDS, "status", "message", "note", "posterior", "embedding")
        return cls(**{name: getattr(result, name) for name in names})

    def with_error(self, message: str) -> Self:
        """Return a copy with the status `error`."""
        return replace(self, status=Status.ERROR, message=message)

    def without_speech(self, sample_count: float = math.inf) -> Self:
        """Return a copy for `sample_count` samples in which no speech was found."""
        if sample_count < MIN_WINDOW_SAMPLES:
            message = f"it lasts under {MIN_WINDOW_SAMPLES / SAMPLE_RATE} s"
            return replace(self, status=Status.TOO_SHORT, message=message)
        return replace(self, status=Status.NO_SPEECH, message="no speech was found")

    def apply_logit_bias(self, logit_bias: Floats | None) -> Self:
        """Return a copy that is adapted to a baseline, if there are a bias and a posterior."""
        if logit_bias is None or self.posterior is None:
            return self
        return replace(self, posterior=self.posterior.apply_logit_bias(logit_bias), adapted=True)

    def to_result(
        self,
        classifier: WordClassifier,
        model_id: str | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> ClipResult:
        """Return the result with the word that `classifier` chooses."""
        fields = {name: getattr(self, name) for name in _COPIED_FIELDS}
        if self.posterior is None:
            fields |= {"status": self.status, "message": self.message}
        else:
            result = classifier.make_result(self.posterior, **fields)
            fields = vars(result) | {"strangeness": self.posterior.ood_score}
        clip_result = ClipResult(
            **fields, model_id=model_id, columns=columns or {}, embedding=self.embedding
        )
        return clip_result.with_note(self.note)


@dataclass(frozen=True)
class EndOfRecording:
    """The event after a recording's last timeline row.

    Attributes:
        seconds: The duration that could be decoded.
    """

    seconds: float


@dataclass(frozen=True)
class RunSummary:
    """The outcome of a run that writes its rows.

    Attributes:
        status_counts: The number of rows with each status.
        kept_outputs: Existing files that were not replaced, because nothing was scored for them.
    """

    status_counts: Counter[str] = field(default_factory=Counter)
    kept_outputs: list[Path] = field(default_factory=list)

    @property
    def has_errors(self) -> bool:
        """Whether a row has the status `error`, or an output was not written."""
        return bool(self.status_counts[Status.ERROR] or self.kept_outputs)

    def format_counts(self) -> str:
        """Return `status_counts` as text, such as `1,200 ok, 3 error`."""
        counts = (f"{count:,} {status}" for status, count in self.status_counts.most_common())
        return ", ".join(counts) or "no rows"
