"""The JSON of requests and responses. The docstrings appear in the OpenAPI description."""

import base64
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from affectmap import Analyzer, ClipResult, InputError, Lexicon, Status
from affectmap.avd.results import Row
from affectmap.inputs.lexicon import build_lexicon

SchemaT = TypeVar("SchemaT", bound=BaseModel)
UnitFloat = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, le=1e7)]
Channel = Annotated[int, Field(ge=1, description="Counted from 1.")]

_FLOAT32, _FLOAT64 = np.dtype("<f4"), np.dtype("<f8")


class ErrorResponse(BaseModel):
    """What was wrong, and how to fix it."""

    detail: str


class ResultRow(BaseModel):
    """A row with the command line's columns, among them a `p_<word>` for each word."""

    model_config = ConfigDict(extra="allow")

    file: str | None
    start: float | None
    end: float | None
    arousal: float | None
    valence: float | None
    dominance: float | None
    word: str | None
    confidence: float | None
    status: Status
    message: str | None


class RowsResponse(BaseModel):
    """Results, and the words that they were chosen from."""

    words: list[str]
    rows: list[ResultRow]


class WordDefinition(BaseModel):
    """A row of a lexicon file."""

    model_config = ConfigDict(extra="forbid")

    word: Annotated[str, Field(min_length=1, max_length=200)]
    arousal: UnitFloat | None
    valence: UnitFloat | None
    dominance: UnitFloat | None
    arousal_spread: float | None = None
    valence_spread: float | None = None
    dominance_spread: float | None = None
    arousal_valence_correlation: float | None = None
    arousal_dominance_correlation: float | None = None
    valence_dominance_correlation: float | None = None
    source: str | None = None


class LimitsResponse(BaseModel):
    """The server's limits. `patience` is the timeout for a stalled client, in seconds."""

    model_config = ConfigDict(from_attributes=True)

    max_megabytes: int = Field(serialization_alias="megabytes")
    max_minutes: float = Field(serialization_alias="minutes")
    max_requests: int = Field(serialization_alias="queue")
    max_streams: int = Field(serialization_alias="streams")
    max_words: int = Field(serialization_alias="words")
    max_rows: int = Field(serialization_alias="rows")
    timeout_seconds: float = Field(serialization_alias="patience")


class AboutResponse(BaseModel):
    """The server's model, default words, export formats with their suffixes, and limits."""

    version: str
    model: Annotated[str, Field(description="Differs between models, as their impressions do.")]
    model_name: str
    dimensions: list[str]
    words: list[WordDefinition]
    vocabulary: list[str]
    formats: dict[str, str]
    audio_suffixes: list[str]
    segment_suffixes: list[str]
    limits: LimitsResponse


class ExportRow(BaseModel):
    """A row with its `impression`, from which its word is chosen again."""

    start: Seconds | None = None
    end: Seconds | None = None
    speaker: str | None = None
    text: str | None = None
    status: Status = Status.OK
    message: str | None = None
    impression: str | None = None
    speech_seconds: Seconds | None = None
    channel: Channel | None = None
    adapted: bool = False

    def to_result(self, file: str, analyzer: Analyzer) -> ClipResult:
        """Return a result without a word, for `Analyzer.relabel`."""
        fields = self.model_dump(exclude={"file", "impression"})
        if self.impression:
            fields |= decode_impression(self.impression, analyzer)
        return ClipResult(file=file, **fields)


class TimelineExport(BaseModel):
    """One recording's rows, and the words to label them with."""

    file: str
    seconds: Seconds
    words: list[WordDefinition]
    rows: list[ExportRow]


class ClipExportRow(ExportRow):
    """A row as `/analyze` gives it with `impressions`."""

    file: str


class CollectionExport(BaseModel):
    """The rows of several recordings, and the words to label them with."""

    words: list[WordDefinition]
    rows: list[ClipExportRow]


class SummaryRow(BaseModel):
    """The columns of a result that a summary needs."""

    file: str
    speaker: str | None = None
    start: Seconds | None = None
    end: Seconds | None = None
    speech_seconds: Seconds | None = None
    arousal: UnitFloat | None = None
    valence: UnitFloat | None = None
    dominance: UnitFloat | None = None
    word: str | None = None
    status: Status


class SummaryRequest(BaseModel):
    """Results, and how to group them."""

    by: Literal["speaker", "directory"] | None = None
    rows: Annotated[list[SummaryRow], Field(min_length=1)]


class RecordingNames(RootModel[list[str]]):
    """The paths of recordings, as the client lists them."""


class AnnotationMatch(BaseModel):
    """Which of the given recordings a file names, and what it holds for them."""

    has_names: Annotated[bool, Field(description="False if its segments name no recording.")]
    segments: Annotated[list[str], Field(description="The recordings that it has segments for.")]
    speakers: Annotated[dict[str, str], Field(description="The speaker of each whole recording.")]


class RelabelRequest(BaseModel):
    """More impressions to hold, or words to label all that are held with."""

    model_config = ConfigDict(extra="forbid")

    impressions: list[str] = []
    words: list[WordDefinition] | None = None


class Rating(BaseModel):
    """A row of a manifest, on the 0–1 scale. Without `channel`, the mix was rated."""

    file: str
    start: Seconds
    end: Seconds
    speaker: str
    rater: str
    arousal: UnitFloat
    valence: UnitFloat
    dominance: UnitFloat
    channel: Channel | None = None


def to_lexicon(definitions: list[WordDefinition]) -> Lexicon:
    """Validate definitions as a lexicon file's rows are, or raise `InputError`."""
    if not definitions:
        raise InputError("The lexicon has 0 words. Give at least one in `words`.")
    return build_lexicon(definition.model_dump() for definition in definitions)


def make_impression_fields(result: ClipResult, *, is_exact: bool = False) -> Row:
    """Return a row's `impression`, and its `message` split into `doubt` and `note`.

    An impression is the strangeness and then the distribution, as base64 little-endian floats.

    Args:
        is_exact: Whether to use 64 bits for each number instead of 32.
    """
    impression = None
    if result.distribution is not None and result.strangeness is not None:
        numbers = np.append(result.strangeness, result.distribution)
        data = numbers.astype(_FLOAT64 if is_exact else _FLOAT32).tobytes()
        impression = base64.b64encode(data).decode()
    return {"impression": impression, "doubt": result.rejection_reason, "note": result.note}


def decode_impression(impression: str, analyzer: Analyzer) -> dict[str, Any]:
    """Return the `strangeness` and the `distribution` of a `ClipResult`.

    Raises:
        InputError: `impression` does not encode a distribution of the analyzer's model.
    """
    error = InputError("This is not an impression from this model. Analyze the recording again.")
    try:
        data = base64.b64decode(impression, validate=True)
    except ValueError:
        raise error from None
    number_count = 1 + len(analyzer.model.grid.cells)
    for dtype in (_FLOAT32, _FLOAT64):
        if len(data) == number_count * dtype.itemsize:
            numbers = np.frombuffer(data, dtype).astype(float)
            if (numbers >= 0).all() and 0.99 < numbers[1:].sum() < 1.01:
                return {"strangeness": float(numbers[0]), "distribution": numbers[1:]}
    raise error


def make_row_message(result: ClipResult, lexicon: Lexicon, *, with_impression: bool) -> Row:
    """Return a row as `/hear` and `/live` send it."""
    message = {"type": "row"} | result.to_dict(lexicon)
    return message | make_impression_fields(result) if with_impression else message


def format_validation_errors(errors: Iterable[Any]) -> str:
    """Return the first of Pydantic's errors as one line."""
    error = next(iter(errors))
    location = ".".join(str(part) for part in error["loc"] if part not in ("body", "query"))
    return f"{location or 'The request'}: {error['msg']}."


def parse_json(schema: type[SchemaT], text: str | bytes) -> SchemaT:
    """Validate JSON, or raise `InputError`."""
    try:
        return schema.model_validate_json(text)
    except ValidationError as error:
        raise InputError(format_validation_errors(error.errors())) from None
