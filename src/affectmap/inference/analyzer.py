"""The entry point of all inference: what `affectmap.load()` returns.

Timelines and writers are imported on first use, to shorten the start of a plain `analyze`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.source import LiveAudio
from affectmap.avd.lexicon import Lexicon
from affectmap.avd.results import Result, Results
from affectmap.encoders.encoder import Encoder
from affectmap.errors import InputError
from affectmap.inference.adaptation import Baseline, read_baseline_recordings
from affectmap.inference.batch import BatchScorer, ClassifierRegistry
from affectmap.inference.clip_sources import (
    Audio,
    ClipInputs,
    iter_clips,
    iter_recordings,
    iter_sources,
    iter_sources_with_ids,
)
from affectmap.inference.clips import get_stored_columns
from affectmap.inference.recordings import RecordingPredictor
from affectmap.inference.results import ClipResult, ClipResults, Label, Prediction, RunSummary
from affectmap.model.classifier import WordClassifier
from affectmap.model.model import LexiconSource, Model, Words, compute_model_id
from affectmap.model.serialization import load_model
from affectmap.output.destination import ROW_FORMATS, choose_format, guard_output, protect_inputs
from affectmap.utils.files import StrPath
from affectmap.utils.progress import ignore_progress, report_progress

if TYPE_CHECKING:
    from affectmap.inference.batch_output import BatchWriter
    from affectmap.inference.timeline import TimelineEvents, TimelineJob
    from affectmap.inputs.annotations.pairing import SegmentSource, TierNames
    from affectmap.output.timelines.data import FigureOptions

AudioWithIds = Audio | Iterable[Audio | tuple[Any, ...]] | Mapping[Any, Audio]


class ScoringArguments(TypedDict, total=False):
    """The options that `Analyzer.analyze` and `Analyzer.analyze_each` describe."""

    sample_rate: int | None
    words: Words | None
    lexicon: LexiconSource | None
    baseline: Audio | Iterable[Audio] | None
    cluster: str | None


class BatchArguments(ScoringArguments, total=False):
    """The options that `Analyzer.analyze_to_file` describes."""

    output_format: str | None
    distribution: bool
    embedding: bool
    restart: bool
    overwrite: bool


class TimelineArguments(ScoringArguments, total=False):
    """The options that `Analyzer.timeline` describes."""

    hop: float | None
    segments: SegmentSource | None
    tier: TierNames | None
    speakers: StrPath | None
    channels: bool


def load(
    model: StrPath | None = None, device: str = "cpu", *, decoders: DecoderPool | None = None
) -> Analyzer:
    """Load a model.

    Args:
        model: A model's directory or name. The default is the bundled model, and then stored
            distributions may come from any bundled model.
        device: `cpu` or `cuda`.
        decoders: As in `Analyzer`.

    Returns:
        An analyzer for that model.

    Raises:
        InputError: `model` is not a model, or `device` is unknown.
        ModelError: The model cannot be loaded.
    """
    loaded = load_model(model)
    loaded = replace(loaded, encoder=Encoder(loaded.encoder.settings, device))
    return Analyzer(loaded, decoders, model_path=model, is_default=model is None)


class Analyzer:
    """Scores recordings with one model. It keeps nothing of them, and threads may share it.

    Args:
        model: The model.
        decoders: The processes in which all files are decoded, so that a crash of a decoder costs
            one row. Without them, `analyze_each` and the methods that write files start their
            own, and the other methods decode in this process.
        model_path: The model's directory, whose files no output may replace.
        is_default: Whether the user named no model. Stored distributions of another bundled model
            are then labeled by that model, instead of being refused.
    """

    def __init__(
        self,
        model: Model,
        decoders: DecoderPool | None = None,
        *,
        model_path: StrPath | None = None,
        is_default: bool = False,
    ) -> None:
        self.model, self._decoders = model, decoders
        self._predictor = RecordingPredictor(model, decoders)
        self._model_path, self._is_default = model_path, is_default

    @cached_property
    def model_id(self) -> str:
        """The hash of the model, as in the `model_id` of its results."""
        return compute_model_id(self.model)

    def load_encoder(self) -> None:
        """Open the encoder now instead of on first use, as a service should at start-up.

        Raises:
            ModelError: The encoder is not in the cache, and cannot be downloaded.
            AffectmapError: The encoder is not in the cache, which cannot be written.
        """
        self.model.encoder.load()

    def analyze(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int | None = None,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
    ) -> Results:
        """Return one result for each recording. An unreadable one has the status `error`.

        Args:
            audio: One recording or several, or a shard or manifest. A recording is a path, a
                file's bytes, a binary file object, a Hugging Face audio value or `AudioDecoder`,
                or an array of floats or integers, which may have channels.
            sample_rate: The rate of every array, in Hz.
            words: The words to choose from. The default is angry, happy, neutral and sad.
            lexicon: Definitions of words. Without `words`, all of them are chosen.
            baseline: Calm clips of the same voice, or a table of such clips by speaker.

        Returns:
            The results, in the order of `audio`.

        Raises:
            InputError: An argument cannot be used, such as an array without `sample_rate`.
            ModelError: The encoder cannot be loaded.
        """
        scorer = self._make_scorer(sample_rate, words, lexicon, baseline)
        inputs = ClipInputs(audio, sample_rate)
        with report_progress("Analyzing", inputs.count_clips) as advance:
            results = scorer.score_clips(iter_clips(inputs), advance)
            return ClipResults(results, scorer.classifiers.lexicon)

    def analyze_each(
        self,
        audio: AudioWithIds,
        *,
        sample_rate: int | None = None,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
        embedding: bool = False,
        cluster: str | None = None,
    ) -> Iterator[ClipResult]:
        """Like `analyze`, for any number of recordings: it reads and yields them lazily, in order.

        Files and bytes are decoded in other processes, so one that crashes or hangs a decoder
        only gets the status `error`.

        Args:
            audio: Paths of audio, shards or manifests, or tuples of `(id, audio)` or
                `(id, samples, rate)`. Audio may be of any kind that `analyze` takes.
            embedding: Whether each result keeps the encoder's features.
            cluster: The address of a Dask scheduler whose workers should do the work.

        Returns:
            An iterator over the results.

        Raises:
            InputError: An argument cannot be used, such as an array without a sample rate.
            ModelError: The encoder cannot be loaded.
        """
        scorer = self._make_scorer(sample_rate, words, lexicon, baseline, cluster, embedding)

        def iter_results() -> Iterator[ClipResult]:
            clips = iter_clips(iter_sources_with_ids(audio, sample_rate))
            with self._open_predictor() as predictor:
                yield from replace(scorer, predictor=predictor).score_clips(clips, ignore_progress)

        return iter_results()

    def analyze_to_file(
        self, audio: AudioWithIds, output: StrPath | None, **options: Unpack[BatchArguments]
    ) -> RunSummary:
        """Write a row for each recording. If the run is interrupted, the same call resumes it.

        The file appears only once it is complete. It never replaces an input, and if every row is
        an error, it does not replace an earlier output either.

        Args:
            audio: As in `analyze_each`. The path `-` stands for those listed on standard input.
            output: The file, or None for standard output, which cannot be resumed.
            output_format: `csv`, `jsonl`, `parquet` or `table`. The default is that of `output`'s
                suffix.
            distribution: Whether to store each distribution, for other words without the audio.
            embedding: Whether to store the encoder's features, and the distribution too.
            restart: Whether to discard the rows of an interrupted run instead of resuming it.
            overwrite: Whether to replace a file that is not an unedited affectmap result.
            **options: `sample_rate`, `words`, `lexicon`, `baseline` and `cluster`, as in
                `analyze_each`.

        Returns:
            The number of rows with each status, and any output that was not replaced.

        Raises:
            InputError: An argument cannot be used, `output` may not be replaced, or an interrupted
                run had other inputs or settings.
            ModelError: The encoder cannot be loaded.
            AffectmapError: The file cannot be written, or the cluster fails.
        """
        path = None if output is None else Path(output)
        if path and path.is_dir():
            raise InputError(
                f"{path} is a directory. Name a file as `output`, or write a file for each "
                "shard to an `output_directory`."
            )
        with self._open_writer(path, **options) as writer:
            return writer.write_single(ClipInputs(audio, options.get("sample_rate")), path)

    def analyze_shards(
        self,
        shards: StrPath | Iterable[StrPath],
        output_directory: StrPath,
        **options: Unpack[BatchArguments],
    ) -> RunSummary:
        """Like `analyze_to_file`, but write one file for each shard or manifest, named after it.

        A resumed run does not read the shards that are finished.

        Args:
            shards: Shards or manifests, or directories and wildcards that contain them.
            output_directory: The directory to write to, which is created if necessary.
            **options: Those of `analyze_to_file`. The default `output_format` is `csv`.

        Returns:
            The number of rows with each status, and the outputs that were not replaced.

        Raises:
            InputError: As in `analyze_to_file`, or an input is not a shard or a manifest.
            ModelError: The encoder cannot be loaded.
            AffectmapError: A file cannot be written, or the cluster fails.
        """
        paths = [shards] if isinstance(shards, str | os.PathLike) else shards
        with self._open_writer(Path(output_directory, "shard.csv"), **options) as writer:
            return writer.write_per_shard(
                [os.fspath(path) for path in paths], Path(output_directory)
            )

    def timeline(
        self,
        audio: Audio | Iterable[Audio],
        *,
        sample_rate: int | None = None,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
        hop: float | None = None,
        segments: SegmentSource | None = None,
        tier: TierNames | None = None,
        speakers: StrPath | None = None,
        channels: bool = False,
        cluster: str | None = None,
    ) -> Results:
        """Return a result for each segment of speech. The first options are those of `analyze`.

        Args:
            hop: Seconds from row to row, for a regular curve.
            segments: Score these and not the speech that is found: a file of segments, a directory
                of such files, or tuples of start, end, and optionally speaker and text.
            tier: The tiers of a TextGrid to score. The default is every interval tier that does
                not repeat or subdivide another.
            speakers: An RTTM file, or a directory of them. Each segment gets the speaker who
                overlaps it most. Without `segments`, the speaker turns are the segments.
            channels: Treat each channel as a speaker. A given segment is scored on the channel on
                which it is spoken.
            cluster: The address of a Dask scheduler, whose workers each get whole recordings.

        Returns:
            At least one row for each recording. An unreadable one gets an `error` row.

        Raises:
            InputError: An argument cannot be used.
            ModelError: The encoder cannot be loaded.
        """
        job = self._make_timeline_job(
            audio,
            sample_rate,
            words,
            lexicon,
            baseline,
            hop,
            segments,
            tier,
            speakers,
            channels,
            cluster,
        )
        rows = (event for event in job.run(self._decoders) if isinstance(event, Result))
        return Results(rows, job.classifier.words)

    def timeline_each(
        self, audio: Audio | Iterable[Audio] | LiveAudio, **options: Unpack[TimelineArguments]
    ) -> TimelineEvents:
        """Like `timeline`, but yield each row as soon as it is ready, in bounded memory.

        Args:
            audio: As in `timeline`, or audio that is still arriving.
            **options: Those of `timeline`.

        Returns:
            A generator of each recording's rows, followed by an `EndOfRecording` with its duration.

        Raises:
            InputError: An argument cannot be used.
            ModelError: The encoder cannot be loaded.
        """
        return self._make_timeline_job(audio, **options).run(self._decoders)

    def timeline_to_file(
        self,
        audio: Audio | Iterable[Audio] | LiveAudio,
        output: StrPath | None,
        *,
        output_format: str | Iterable[str] | None = None,
        figure: FigureOptions | None = None,
        overwrite: bool = False,
        **options: Unpack[TimelineArguments],
    ) -> RunSummary:
        """Write timelines as a table, as annotations or as figures. No input is ever replaced.

        Args:
            audio: As in `timeline_each`.
            output: A file, or None for standard output. A directory gets one table of all rows,
                and a file for each recording in each other format.
            output_format: One format or several. The default is that of `output`'s suffix.
            figure: The title, size, time range and panels of figures.
            overwrite: Whether to replace a file that is not an unedited affectmap result.
            **options: Those of `timeline`.

        Returns:
            The number of rows with each status, and the table if it was not replaced.

        Raises:
            InputError: An argument cannot be used, or an output may not be replaced.
            ModelError: The encoder cannot be loaded.
        """
        from affectmap.inference.timeline_output import TimelineDestination

        job = self._make_timeline_job(audio, **options)
        other_inputs = self._list_input_paths(options.get("lexicon"), job.options.baseline)
        destination = TimelineDestination.from_options(output_format, output, job.inputs, overwrite)
        destination.check_targets(other_inputs, figure)
        with (
            self._open_decoders() as decoders,
            report_progress("Analyzing", len(job.inputs)) as advance,
        ):
            return destination.write_events(job.run(decoders, advance), job, figure)

    def relabel(
        self,
        results: Iterable[ClipResult],
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
    ) -> Results:
        """Apply other words to results, without the audio or the encoder.

        Args:
            results: Results of this model, from `analyze`, `timeline` or a `Stream`.
            words: As in `analyze`.
            lexicon: As in `analyze`.

        Returns:
            The results that the same audio would give with these words.

        Raises:
            InputError: The words cannot be used, or a result comes from another model.
        """
        classifier = self._make_classifier(words, lexicon, warn=False)
        relabeled = (
            Prediction.from_result(result).to_result(classifier, self.model_id, result.columns)
            for result in map(self._check_result, results)
        )
        return ClipResults(relabeled, classifier.words)

    def compute_labels(
        self,
        results: Iterable[ClipResult],
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
    ) -> list[Label]:
        """Like `relabel`, but compute only the word and its confidence, which is much faster.

        Returns:
            A label for each of the `results` that has values.

        Raises:
            InputError: As in `relabel`.
        """
        classifier = self._make_classifier(words, lexicon, warn=False)
        posteriors = list(filter(None, (self._check_result(each).posterior for each in results)))
        if not posteriors:
            return []
        names = list(classifier.words)
        scores = classifier.predict_proba(np.array([each.probabilities for each in posteriors]))
        best_words = [names[index] for index in scores.argmax(axis=1)]
        confidences = scores.max(axis=1).tolist()
        return [
            Label(word, confidence, classifier.get_rejection_reason(posterior, word, confidence))
            for posterior, word, confidence in zip(posteriors, best_words, confidences, strict=True)
        ]

    def words(self, words: Words | None = None, lexicon: LexiconSource | None = None) -> Lexicon:
        """Look up the definitions that `analyze` would use.

        Args:
            words: As in `analyze`.
            lexicon: As in `analyze`.

        Returns:
            The chosen words, or every known word if there are no arguments.

        Raises:
            InputError: A word is unknown, or `lexicon` cannot be read.
        """
        if words is None and lexicon is None:
            return self.model.vocabulary
        return self.model.resolve_lexicon(words, lexicon)

    def words_to_file(
        self,
        lexicon: Lexicon,
        output: StrPath | None,
        *,
        output_format: str | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write or plot word definitions, and whether the model's training data covers each.

        Args:
            lexicon: From `words`, `read_lexicon` or `measure_words`.
            output: The file, or None for standard output.
            output_format: `table`, `csv`, `jsonl`, `parquet`, `png`, `svg` or `pdf`. The default
                is that of `output`'s suffix.
            overwrite: Whether to replace a file that is not an unedited affectmap lexicon.

        Raises:
            InputError: `output` may not be replaced, or there are too many words to plot.
        """
        from affectmap.output.words import write_words

        path = None if output is None else Path(output)
        protect_inputs(path, [self._model_path])
        with guard_output(path, overwrite=overwrite, kind="lexicon"):
            write_words(lexicon, set(self.model.find_uncovered_words(lexicon)), path, output_format)

    def baseline(
        self, audio: Audio | Iterable[Audio] | None, sample_rate: int | None = None
    ) -> Baseline:
        """Measure a baseline from calm clips, or from a table of such clips by speaker.

        Args:
            audio: As the `baseline` of `analyze`. None gives a baseline that changes nothing.
            sample_rate: The rate of every array, in Hz.

        Returns:
            Each speaker's logit bias.

        Raises:
            InputError: A clip cannot be read, or holds no speech.
        """
        sources = [] if audio is None else list(iter_sources(audio, sample_rate))
        measured = Baseline.measure(self.model, read_baseline_recordings(sources), self._decoders)
        return replace(measured, paths=[source for source in sources if isinstance(source, str)])

    def _check_result(self, result: ClipResult) -> ClipResult:
        if result.model_id not in (None, self.model_id):
            raise InputError(
                f"`results` come from the model {result.model_id}, not from this one "
                f"({self.model_id}). Use the model that made them."
            )
        return result

    def _make_classifier(
        self, words: Words | None, lexicon: LexiconSource | None, *, warn: bool = True
    ) -> WordClassifier:
        return self.model.make_classifier(self.model.resolve_lexicon(words, lexicon), warn=warn)

    def _make_scorer(
        self,
        sample_rate: int | None = None,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
        cluster: str | None = None,
        embedding: bool = False,
    ) -> BatchScorer:
        classifiers = ClassifierRegistry(
            self.model, self.model_id, words, lexicon, allow_bundled=self._is_default
        )
        measured = self.baseline(baseline, sample_rate)
        return BatchScorer(self.model, classifiers, measured, self._predictor, embedding, cluster)

    @contextmanager
    def _open_writer(
        self,
        output: Path | None,
        output_format: str | None = None,
        distribution: bool = False,
        embedding: bool = False,
        restart: bool = False,
        overwrite: bool = False,
        **options: Unpack[ScoringArguments],
    ) -> Iterator[BatchWriter]:
        from affectmap.inference.batch_output import BatchWriter

        format_name = choose_format(output_format, output, ROW_FORMATS)
        stored_columns = get_stored_columns(distribution=distribution, embedding=embedding)
        scorer = self._make_scorer(**options, embedding=embedding)
        other_inputs = self._list_input_paths(options.get("lexicon"), scorer.baseline)
        with self._open_predictor() as predictor:
            scorer = replace(scorer, predictor=predictor)
            yield BatchWriter(scorer, format_name, stored_columns, other_inputs, restart, overwrite)

    def _make_timeline_job(
        self,
        audio: Audio | Iterable[Audio] | LiveAudio,
        sample_rate: int | None = None,
        words: Words | None = None,
        lexicon: LexiconSource | None = None,
        baseline: Audio | Iterable[Audio] | None = None,
        hop: float | None = None,
        segments: SegmentSource | None = None,
        tier: TierNames | None = None,
        speakers: StrPath | None = None,
        channels: bool = False,
        cluster: str | None = None,
    ) -> TimelineJob:
        from affectmap.inference.segment_prediction import TimelineOptions
        from affectmap.inference.timeline import TimelineJob, make_timeline_inputs

        classifier = self._make_classifier(words, lexicon)
        sources = (
            audio if isinstance(audio, LiveAudio) else list(iter_recordings(audio, sample_rate))
        )
        inputs = make_timeline_inputs(sources, segments, tier, speakers)
        options = TimelineOptions(self.model, self.baseline(baseline, sample_rate), hop, channels)
        return TimelineJob(classifier, self.model_id, inputs, options, cluster)

    def _open_decoders(self) -> AbstractContextManager[DecoderPool]:
        return nullcontext(self._decoders) if self._decoders else DecoderPool()

    @contextmanager
    def _open_predictor(self) -> Iterator[RecordingPredictor]:
        with self._open_decoders() as decoders:
            yield self._predictor if self._decoders else RecordingPredictor(self.model, decoders)

    def _list_input_paths(self, lexicon: LexiconSource | None, baseline: Baseline) -> list[StrPath]:
        """Return the paths that no output may replace, apart from those of the audio."""
        inputs = (self._model_path, lexicon, *baseline.paths)
        return [path for path in inputs if isinstance(path, str | os.PathLike)]
