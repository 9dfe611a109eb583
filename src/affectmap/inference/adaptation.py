"""Adapts results to a voice or a recording set-up, from calm reference clips."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from affectmap.audio.decoder_pool import DecoderPool
from affectmap.audio.source import Recording
from affectmap.avd.results import join_messages
from affectmap.avd.scale import Floats
from affectmap.errors import InputError
from affectmap.inference.clips import make_span
from affectmap.inference.predict import open_window_executor, predict_recording
from affectmap.inference.segments import format_channel_name
from affectmap.inputs.manifest import read_manifest
from affectmap.inputs.paths import find_audio
from affectmap.inputs.schema import NameRegistry, normalize_name
from affectmap.inputs.speakers import infer_speaker
from affectmap.inputs.tables import TABLE_SUFFIXES
from affectmap.model.model import Model
from affectmap.model.posterior import estimate_logit_bias
from affectmap.utils.files import StrPath


@dataclass(frozen=True, eq=False)
class Baseline:
    """The logit biases that make calm clips score as calm speech usually does.

    Attributes:
        logit_biases: Each speaker's bias. The key None is the default, from clips without one.
        speakers_by_source: The speakers whose calm clips are in each real path and channel.
        paths: The audio files and tables that the user named, which no output may replace.
    """

    logit_biases: Mapping[str | None, Floats]
    speakers_by_source: Mapping[tuple[str, int | None], set[str]]
    paths: Sequence[str] = ()

    @classmethod
    def measure(
        cls, model: Model, recordings: Sequence[Recording], decoders: DecoderPool | None = None
    ) -> Self:
        """Compute each speaker's bias from calm recordings, decoded in `decoders` if given.

        Raises:
            InputError: A recording is unreadable or has no speech.
        """
        posteriors, speakers_by_source = defaultdict(list), defaultdict(set)
        registry = NameRegistry()
        with open_window_executor() as executor:
            predict = partial(predict_recording, model, executor, decoders=decoders)
            predictions = executor.map_recordings(predict, recordings)
            for recording, prediction in zip(recordings, predictions, strict=True):
                if prediction.posterior is None:
                    name = recording.file or "array"
                    reason = join_messages(prediction.message, prediction.note)
                    raise InputError(f"The baseline {name} cannot be used: {reason}.")
                channel = recording.span.channel
                speaker = recording.speaker or _format_channel(channel)
                speaker = speaker and registry.register(speaker)
                posteriors[speaker].append(prediction.posterior.probabilities)
                if recording.file and speaker:
                    speakers_by_source[os.path.realpath(recording.file), channel].add(speaker)
        biases = {
            speaker: estimate_logit_bias(
                np.array(probabilities), model.calibration.neutral_log_posterior
            )
            for speaker, probabilities in posteriors.items()
        }
        return cls(biases, dict(speakers_by_source))

    def has_speaker(self, speaker: str | None) -> bool:
        """Whether `speaker` has calm clips, under any spelling of the name."""
        return speaker is not None and normalize_name(speaker) in self._names

    def get_logit_bias(self, speaker: str | None, channel: int | None = None) -> Floats | None:
        """Return the logit bias for a speaker, or None if no baseline applies.

        The default bias is not used for a single `channel`, which may hold another speaker.
        """
        name = speaker or _format_channel(channel)
        if name and self.has_speaker(name):
            return self.logit_biases[self._names[normalize_name(name)]]
        return self.logit_biases.get(None) if channel is None else None

    def find_speaker(self, file: str | None, channel: int | None = None) -> str | None:
        """Return the speaker of a recording, or None unless exactly one matches.

        That is the speaker whose calm clip is in the same file and channel. For the mix of
        channels, it may also be the one that the path names.
        """
        if file is None or not self._names:
            return None
        if speakers := self.speakers_by_source.get((os.path.realpath(file), channel)):
            return min(speakers) if len(speakers) == 1 else None
        return infer_speaker(file, self._names.values()) if channel is None else None

    @cached_property
    def _names(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self.logit_biases if name}


def read_baseline_recordings(sources: Iterable[StrPath | Recording]) -> list[Recording]:
    """Return the recordings of a baseline: audio without a speaker, or the rows of a table."""
    recordings: list[Recording] = []
    for source in sources:
        if isinstance(source, Recording):
            recordings.append(source)
        elif os.fspath(source).lower().endswith(TABLE_SUFFIXES):
            recordings += _read_baseline_table(source)
        else:
            recordings += map(Recording, find_audio([source]))
    return recordings


def _read_baseline_table(path: StrPath) -> list[Recording]:
    manifest = read_manifest(path)
    if not manifest.read_files():
        raise InputError(f"{path} has a header but no rows. List calm clips in it.")
    speakers = manifest.get_names("speaker")
    if any(speakers):
        # An empty cell deliberately gives the default baseline; `Unknown` must not.
        for index, cell in enumerate(manifest.get_text("speaker")):
            if cell and not speakers[index]:
                raise manifest.table.make_error(
                    index, f"speaker is {cell!r}. Name the speaker, or delete the row."
                )
    spans = map(make_span, manifest.read_spans(allow_empty=False), manifest.read_channels())
    return list(map(Recording, manifest.resolve_paths(), spans, speakers))


def _format_channel(channel: int | None) -> str | None:
    return None if channel is None else format_channel_name(channel)
