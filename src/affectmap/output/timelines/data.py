"""One recording's timeline, as the annotation formats, the figure and the report need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from affectmap.avd.results import Result, Status
from affectmap.avd.scale import DIMENSIONS
from affectmap.errors import InputError
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from praatio.textgrid import Textgrid


_MIN_SIZE_INCHES, _MAX_SIZE_INCHES = 2, 30


@dataclass(frozen=True)
class FigureOptions:
    """How a timeline's figure is drawn.

    Attributes:
        title: The default is the recording's file name. An empty string gives no title.
        size_inches: The exact width and height. A PNG of a given size has 300 dpi.
        time_range: The start and end to show, in seconds. An infinite end is the recording's.
        speaker_panels: Whether each speaker gets a panel, instead of each dimension.

    Raises:
        InputError: If the size or the time range is out of bounds.
    """

    title: str | None = None
    size_inches: tuple[float, float] | None = None
    time_range: tuple[float, float] | None = None
    speaker_panels: bool = False

    def __post_init__(self) -> None:
        for inches in self.size_inches or ():
            if not _MIN_SIZE_INCHES <= inches <= _MAX_SIZE_INCHES:
                raise InputError(
                    f"The figure's size has a side of {inches:g} inches. "
                    f"Use {_MIN_SIZE_INCHES} to {_MAX_SIZE_INCHES} inches."
                )
        if self.time_range and not 0 <= self.time_range[0] < self.time_range[1]:
            start, end = self.time_range
            raise InputError(
                f"The time range is {start:g} to {end:g} s. "
                "It must start at 0 or later, and end after its start."
            )


class ScoredSegment(NamedTuple):
    """A row that has a word and times."""

    start: float
    end: float
    word: str
    row: Result

    @property
    def label(self) -> str:
        """The word, with a question mark if it is unsure."""
        return escape_control_characters(f"{self.word}{'?' * (self.row.status == Status.UNSURE)}")

    @property
    def midpoint(self) -> float:
        return (self.start + self.end) / 2

    def get_value(self, dimension: str) -> float:
        return float(getattr(self.row, dimension))


@dataclass(frozen=True, eq=False)
class TimelineData:
    """The rows of one recording.

    Attributes:
        seconds: The recording's duration.
        words: The words that were chosen from.
        textgrid: The user's TextGrid, if the segments came from one.
        model_name: The model that scored the rows, if known.
    """

    rows: Sequence[Result]
    seconds: float
    words: tuple[str, ...]
    textgrid: "Textgrid | None" = None
    model_name: str | None = None

    @property
    def file(self) -> str | None:
        return next((row.file for row in self.rows if row.file != "-"), None)

    @property
    def title(self) -> str:
        return escape_control_characters(PurePath(self.file).name) if self.file else "Timeline"

    @cached_property
    def segments(self) -> list[ScoredSegment]:
        """The rows that have a word, sorted by start time."""
        segments = [
            ScoredSegment(row.start, row.end, row.word, row)
            for row in self.rows
            if row.word is not None and row.start is not None and row.end is not None
        ]
        return sorted(segments, key=lambda segment: segment.start)

    @cached_property
    def segments_by_speaker(self) -> dict[str | None, list[ScoredSegment]]:
        """Each speaker's segments. There is always one speaker, who may be None."""
        speakers: dict[str | None, list[ScoredSegment]] = {
            row.speaker: [] for row in self.rows if row.speaker
        }
        for segment in self.segments:
            speakers.setdefault(segment.row.speaker, []).append(segment)
        return dict(sorted(speakers.items(), key=lambda item: item[0] or "")) or {None: []}

    @property
    def dimensions(self) -> list[str]:
        """The dimensions that the model predicts."""
        rows = [segment.row for segment in self.segments[:1]]
        return [name for name in DIMENSIONS if all(getattr(row, name) is not None for row in rows)]

    @property
    def end(self) -> float:
        """The end of the time axis, which is positive even for an empty recording."""
        return max(self.seconds, 0.001, *(segment.end for segment in self.segments))


def format_clock(seconds: float, decimals: int = 0) -> str:
    """Format a time as 2:05 or 1:02:05."""
    minutes, rest = divmod(round(seconds, decimals), 60)
    hours, minutes = divmod(int(minutes), 60)
    seconds_text = f"{rest:0{decimals + 3 if decimals else 2}.{decimals}f}"
    return f"{hours}:{minutes:02}:{seconds_text}" if hours else f"{minutes}:{seconds_text}"
