"""Computing timelines in bounded memory: of recordings, and of a stream of blocks."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from textwrap import shorten
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from affectmap.audio.decode import to_frames
from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.signal import SAMPLE_RATE, Block, Segment, check_given_rate, to_float32
from affectmap.audio.source import LiveAudio, Recording
from affectmap.audio.vad import get_vad_session
from affectmap.errors import AudioError, InputError
from affectmap.inference.clip_sources import STANDARD_INPUT, Audio
from affectmap.inference.results import ClipResult, EndOfRecording, Prediction
from affectmap.inference.segment_prediction import SegmentPredictor, Smoother, TimelineOptions
from affectmap.inference.segments import SegmentDetector, SegmentExtractor
from affectmap.inputs.annotations.pairing import SegmentSource, TierNames, pair_segments
from affectmap.inputs.annotations.segments import Annotation
from affectmap.inputs.paths import get_base_directory
from affectmap.model.classifier import WordClassifier
from affectmap.model.model import LexiconSource, Words
from affectmap.utils.files import StrPath
from affectmap.utils.parallel import parallel_map
from affectmap.utils.progress import ProgressCallback, ignore_progress, make_fraction_callback
from affectmap.utils.text import escape_control_characters

if TYPE_CHECKING:
    from affectmap.inference.analyzer import Analyzer

TimelineEvents = Generator[ClipResult | EndOfRecording, None, None]
"""Each recording's rows, followed by its `EndOfRecording`."""

_PendingEvent = Callable[[], Prediction] | Prediction | EndOfRecording
"""An event, or a function that computes a row in a worker thread."""

logger = logging.getLogger("affectmap")


@dataclass(frozen=True, eq=False)
class TimelineInput:
    """One recording of a timeline.

    Attributes:
        file: The `file` of its rows.
        annotation: Its given segments. Without them, speech is detected.
        base_directory: The absolute directory that a relative `file` is relative to.
    """

    file: str | None
    source: Recording | LiveAudio
    annotation: Annotation | None = None
    base_directory: str | None = None


def make_timeline_inputs(
    sources: Sequence[Recording] | LiveAudio,
    segments: SegmentSource | None,
    tier: TierNames | None,
    speakers: StrPath | None,
) -> list[TimelineInput]:
    """Pair each recording with its segments. The arguments are those of `pair_segments`."""
    if isinstance(sources, LiveAudio):
        [annotation] = pair_segments([None], segments, tier, speakers)
        return [TimelineInput(STANDARD_INPUT, sources, annotation)]
    annotations = pair_segments([source.file for source in sources], segments, tier, speakers)
    return [
        TimelineInput(
            source.file, source.with_absolute_path(), annotation, get_base_directory(source.file)
        )
        for source, annotation in zip(sources, annotations, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class TimelineJob:
    """The recordings and settings of one timeline.

    Attributes:
        cluster: The address of a Dask scheduler, whose workers each get whole recordings.
    """

    classifier: WordClassifier
    model_id: str
    inputs: Sequence[TimelineInput]
    options: TimelineOptions
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.cluster and self._is_live:
            raise InputError("Live audio cannot be sent to a cluster. Leave out `cluster`.")

    @property
    def _is_live(self) -> bool:
        return any(isinstance(item.source, LiveAudio) for item in self.inputs)

    def run(
        self, decoders: DecoderPool | None, advance: ProgressCallback = ignore_progress
    ) -> TimelineEvents:
        """Return the lazy events. A recording that cannot be read gets an `error` row.

        Args:
            decoders: The processes to decode in. None decodes in this one.
            advance: Receives each further fraction of a recording that has been read.
        """
        if self.cluster:
            events = self._predict_on_cluster(advance)
        else:
            encoder = self.options.model.encoder
            encoder.load()  # Now, so that a failure comes before any output.
            # One worker never waits for later audio.
            workers = 1 if self._is_live else encoder.concurrency
            events = _predict(self.options, self.inputs, workers, decoders, advance)
        return (
            event.to_result(self.classifier, self.model_id)
            if isinstance(event, Prediction)
            else event
            for event in events
        )

    def _predict_on_cluster(
        self, advance: ProgressCallback
    ) -> Iterator[Prediction | EndOfRecording]:
        predict = partial(_predict_on_worker, self.options)
        for events in parallel_map(predict, self.inputs, cluster=self.cluster):
            yield from events
            advance(1)


def _predict_on_worker(
    options: TimelineOptions, item: TimelineInput
) -> list[Prediction | EndOfRecording]:
    return list(_predict(options, [item], 1, None, ignore_progress))


def _predict(
    options: TimelineOptions,
    inputs: Sequence[TimelineInput],
    workers: int | None,
    decoders: DecoderPool | None,
    advance: ProgressCallback,
) -> Iterator[Prediction | EndOfRecording]:
    def complete_event(event: _PendingEvent) -> Prediction | EndOfRecording:
        return event() if callable(event) else event

    pending_events = chain.from_iterable(
        _iter_pending_events(item, options, decoders, advance) for item in inputs
    )
    smoother, unadapted_names = Smoother(options.model.grid), set()
    for event in parallel_map(complete_event, pending_events, workers=workers):
        if isinstance(event, Prediction):
            if event.posterior and not event.adapted:
                unadapted_names.add(event.speaker or event.file or "an array")
            event = smoother.smooth(event)
        yield event
    if unadapted_names and options.baseline.logit_biases:
        names = escape_control_characters(shorten(", ".join(sorted(unadapted_names)), 200))
        logger.warning("Not adapted, since the baseline has no such speaker: %s", names)


def _iter_pending_events(
    item: TimelineInput,
    options: TimelineOptions,
    decoders: DecoderPool | None,
    advance: ProgressCallback,
) -> Iterator[_PendingEvent]:
    """Decode and segment one recording. Its last event is `EndOfRecording`."""
    audio, annotation, on_read = item.source, item.annotation, make_fraction_callback(advance)

    def read_blocks(needs_channels: bool) -> Iterable[Block]:
        if isinstance(audio, LiveAudio):
            return audio.read_blocks()
        reader = decoders or Recording
        return (reader.read_channels if needs_channels else reader.read_mono)(audio, on_read)

    def measure_duration() -> float:
        if isinstance(audio, LiveAudio):
            raise AudioError(
                "the segments' times depend on its duration, which is unknown for standard input; "
                "give each segment an end, and name the unit in the header, as in start_ms and "
                "end_ms"
            )
        return sum(len(block.samples) / block.sample_rate for block in read_blocks(False))

    row = Prediction(file=item.file, base_directory=item.base_directory)
    source: SegmentDetector | SegmentExtractor = SegmentDetector(options.hop, options.channels)
    try:
        if annotation and annotation.error_message:
            raise AudioError(annotation.error_message)
        given_segments = annotation.resolve_segments(measure_duration) if annotation else None
        if given_segments is not None:
            source = SegmentExtractor(given_segments, options.hop, options.channels)
        predictor = SegmentPredictor(options, row, given_segments or ())

        note, reported_note, last_end = None, None, None
        for block in chain(read_blocks(source.needs_channels), [None]):
            note = block.note if block else note
            segments = source.feed(block.samples, block.sample_rate) if block else source.close()
            for segment in segments:
                reported_note, last_end = note, segment.end
                yield partial(predictor.predict, segment, note)

        empty_row = replace(row.without_speech(), end=source.sample_count / SAMPLE_RATE)
        if given_segments == []:
            yield replace(empty_row, start=0.0, message="no segments are given for it")
        elif last_end is None:
            yield predictor.make_empty_row(source.sample_count, note)
        elif given_segments is None and note != reported_note:
            # The note became known after the last speech, so the remaining time gets a row for it.
            yield replace(empty_row, start=last_end, note=note)
    except AudioError as error:
        yield row.with_error(str(error))
    yield EndOfRecording(source.sample_count / SAMPLE_RATE)


class Stream:
    """Takes blocks of samples, and gives the rows that `timeline` would give for all of them.

    A stream serves one thread at a time, but any number of streams may share an analyzer.

    Args:
        analyzer: Holds the model.
        sample_rate: The rate of all blocks, in Hz.
        words: This and the other options are those of `Analyzer.timeline`.

    Raises:
        InputError: An argument cannot be used.
        ModelError: The encoder cannot be loaded.
    """

    def __init__(
        self,
        analyzer: "Analyzer",
        sample_rate: int,
        *,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
        hop: float | None = None,
        channels: bool = False,
    ) -> None:
        model = analyzer.model
        self._model_id = analyzer.model_id
        self._classifier = model.make_classifier(model.resolve_lexicon(words, lexicon))
        options = TimelineOptions(model, analyzer.baseline(baseline, sample_rate), hop, channels)
        check_given_rate(sample_rate)
        model.encoder.load()
        get_vad_session()
        self._sample_rate, self._is_closed, self._has_rows = int(sample_rate), False, False
        self._detector = SegmentDetector(hop, channels)
        self._predictor = SegmentPredictor(options, Prediction())
        self._smoother = Smoother(model.grid)

    @property
    def seconds(self) -> float:
        """The duration of the audio so far."""
        return self._detector.sample_count / SAMPLE_RATE

    def feed(self, block: ArrayLike) -> list[ClipResult]:
        """Add more audio.

        Args:
            block: Floats or integers, as frames or frames × channels. The caller may reuse it.

        Returns:
            The rows that the block completes.

        Raises:
            InputError: The stream is closed, or `block` cannot be audio.
            AudioError: A sample is NaN or infinite.
        """
        if self._is_closed:
            raise InputError("This stream is closed. Make a new one for more audio.")
        frames = to_float32(to_frames(block))
        return self._score(self._detector.feed(frames, self._sample_rate)) if frames.size else []

    def close(self) -> list[ClipResult]:
        """End the stream, and return the rows that were waiting for more audio."""
        if self._is_closed:
            return []
        self._is_closed = True
        results = self._score(self._detector.close())
        if self._has_rows:
            return results
        empty_row = self._predictor.make_empty_row(self._detector.sample_count)
        return [empty_row.to_result(self._classifier, self._model_id)]

    def _score(self, segments: list[Segment]) -> list[ClipResult]:
        self._has_rows |= bool(segments)
        predictions = map(self._smoother.smooth, map(self._predictor.predict, segments))
        return [
            prediction.to_result(self._classifier, self._model_id) for prediction in predictions
        ]
