"""The speed benchmarks' input files, which are made on first use and reused afterward."""

import shutil
import subprocess
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from affectmap.audio.decode import read_file
from affectmap.audio.signal import SAMPLE_RATE

CLIP_COUNT = 1_000

_CORPUS_NAMES = ("crema-d", "emodb", "emotale")
_FILES_PER_FFMPEG_RUN = 100


def prepare_directory(directory: Path, write_files: Callable[[Path], object]) -> Path:
    """Return `directory`, first filling it with `write_files` if it does not exist."""
    if not directory.exists():
        incomplete = directory.with_name(f"{directory.name}.incomplete")
        shutil.rmtree(incomplete, ignore_errors=True)
        incomplete.mkdir(parents=True)
        write_files(incomplete)
        incomplete.rename(directory)
    return directory


class Inputs:
    """Audio files in `directory`, made from clips of the corpora in `corpora`."""

    def __init__(self, corpora: Path, directory: Path) -> None:
        self._corpora, self._directory = corpora, directory

    @cached_property
    def clips(self) -> list[np.ndarray]:
        """The samples of the short clips."""
        paths = sorted(self.prepare_clips("wav").iterdir())
        return [soundfile.read(path, dtype="float32")[0] for path in paths]

    def prepare_clips(self, extension: str) -> Path:
        """Return a directory of `CLIP_COUNT` short clips, drawn evenly from the corpora."""

        def write_files(directory: Path) -> None:
            if extension != "wav":
                _convert_files(sorted(self.prepare_clips("wav").iterdir()), directory, extension)
                return
            paths = [
                path
                for name in _CORPUS_NAMES
                for path in sorted((self._corpora / name).rglob("*"))
                if path.suffix in (".flac", ".opus", ".wav")
            ]
            for number, index in enumerate(np.linspace(0, len(paths) - 1, CLIP_COUNT, dtype=int)):
                samples = np.concatenate(list(read_file(paths[index])))
                soundfile.write(directory / f"{number:04}.wav", samples, SAMPLE_RATE)

        return prepare_directory(self._directory / f"clips-{extension}", write_files)

    def prepare_recording(self, seconds: float, extension: str = "wav") -> Path:
        """Return one file of concatenated clips."""

        def write_file(directory: Path) -> None:
            if extension != "wav":
                _convert_files([self.prepare_recording(seconds)], directory, extension)
                return
            speech, sample_count = np.concatenate(self.clips), round(seconds * SAMPLE_RATE)
            with soundfile.SoundFile(directory / "speech.wav", "w", SAMPLE_RATE, 1) as file:
                for offset in range(0, sample_count, len(speech)):
                    file.write(speech[: sample_count - offset])

        directory = prepare_directory(self._directory / f"{seconds:g}s-{extension}", write_file)
        return directory / f"speech.{extension}"

    def prepare_archive(self, file_count: int) -> Path:
        """Return a directory tree of WAV files, each 0.5 s from the middle of a clip."""

        def write_files(directory: Path) -> None:
            for index in range(file_count):
                path = directory / str(index // CLIP_COUNT) / f"{index % CLIP_COUNT}.wav"
                path.parent.mkdir(exist_ok=True)
                if index < CLIP_COUNT:
                    clip = self.clips[index]
                    soundfile.write(path, clip[len(clip) // 3 :][: SAMPLE_RATE // 2], SAMPLE_RATE)
                else:
                    path.hardlink_to(directory / "0" / path.name)

        return prepare_directory(self._directory / f"archive-{file_count}", write_files)


def _convert_files(paths: list[Path], output_directory: Path, extension: str) -> None:
    """Encode the files in stereo at 44.1 kHz, as is usual for compressed audio."""
    for offset in range(0, len(paths), _FILES_PER_FFMPEG_RUN):
        inputs, outputs = [], []
        for index, path in enumerate(paths[offset : offset + _FILES_PER_FFMPEG_RUN]):
            output_path = output_directory / f"{path.stem}.{extension}"
            inputs += ["-i", path]
            outputs += ["-map", str(index), "-ar", "44100", "-ac", "2", output_path]
        subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *inputs, *outputs], check=True)
