"""Decoding in other processes, so that a file that crashes or hangs a decoder costs nothing else.

This module imports nothing heavy, so that the processes can start before all else.
"""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from affectmap.errors import AffectmapError, AudioError
from affectmap.utils.process_pool import (
    MIN_OFFLOAD_CORES,
    REPLY_TIMEOUT_SECONDS,
    ProcessExitedError,
    ProcessPool,
    serve_tasks,
)

if TYPE_CHECKING:
    from affectmap.audio.decode import FractionCallback
    from affectmap.audio.signal import Block
    from affectmap.audio.source import Recording

DecodeTask = Callable[..., Iterator["Block"]]
"""Decodes one recording, takes the keyword `on_read`, and can be pickled."""

_COMMAND = (sys.executable, "-P", "-m", "affectmap.audio.decoder_pool")
# A process can be killed from outside, so only a second exit counts as an error of the file.
_MAX_ATTEMPTS = 2


class DecoderPool(ProcessPool):
    """A pool with one process for each thread that is decoding. Threads may share it.

    Processes start on demand, and end with `close` or the `with` block. A recording that crashes
    or hangs its process raises `AudioError`.

    Args:
        started: How many processes to start at once.
        min_offload_cores: The core count from which the processes also score the short recordings
            of a long job. A service gains from 2, since its requests need the GIL too.
    """

    def __init__(self, started: int = 0, *, min_offload_cores: int = MIN_OFFLOAD_CORES) -> None:
        super().__init__(_COMMAND, started, min_offload_cores)

    def read_mono(
        self, recording: "Recording", on_read: "FractionCallback | None" = None
    ) -> Iterator["Block"]:
        """Return what `recording.read_mono` would. Only 16 kHz mono crosses the pipe."""
        blocks = recording.read_without_decoder(on_read)
        return blocks or self._run_task(recording.with_absolute_path().decode_mono, on_read)

    def read_channels(
        self, recording: "Recording", on_read: "FractionCallback | None" = None
    ) -> Iterator["Block"]:
        """Return what `recording.read_channels` would."""
        if recording.needs_decoder:
            return self._run_task(recording.with_absolute_path().read_channels, on_read)
        return recording.read_channels()

    def _run_task(self, task: DecodeTask, on_read: "FractionCallback | None") -> Iterator["Block"]:
        delivered_count, error = 0, None
        for _ in range(_MAX_ATTEMPTS):
            try:
                for index, reply in enumerate(self.iter_replies(_iter_decoded_blocks, task)):
                    if isinstance(reply, AudioError):
                        error = reply
                    elif index == delivered_count:
                        block, fraction = reply
                        delivered_count += 1
                        yield block
                        if on_read:
                            on_read(fraction)
            except ProcessExitedError as failure:
                has_started = failure.has_started
                if not failure.has_timed_out:
                    continue
                error = AudioError(
                    f"its decoder hung for {REPLY_TIMEOUT_SECONDS} s and was stopped"
                )
            if error:
                raise error
            return
        if not has_started:
            raise AffectmapError(f"A decoder cannot start. To see why, run {' '.join(_COMMAND)}")
        raise AudioError("it crashes the decoder; export it again")


def _iter_decoded_blocks(task: DecodeTask) -> Iterator["tuple[Block, float] | AudioError"]:
    """Yield each block with the fraction read so far, and then any error."""
    fraction_read = 0.0

    def record_progress(fraction: float) -> None:
        nonlocal fraction_read
        fraction_read = fraction

    try:
        for block in task(on_read=record_progress):
            yield block, fraction_read
    except AudioError as error:
        yield error
    except Exception as error:  # A damaged file can make a decoder raise anything.
        yield AudioError(f"it cannot be decoded ({error!r})")


if __name__ == "__main__":
    import affectmap.audio.source  # noqa: F401  Loaded before the first task arrives.

    serve_tasks()
