"""How a voice sounds: arousal, valence, dominance and an emotion word."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from affectmap.errors import AffectmapError, AudioError, InputError, ModelError

if TYPE_CHECKING:
    from affectmap.audio.decoder_pool import DecoderPool
    from affectmap.audio.source import LiveAudio
    from affectmap.avd.lexicon import Lexicon, Word
    from affectmap.avd.results import Result, Results, Status
    from affectmap.deployment.catalog import ModelInfo, download, list_models
    from affectmap.deployment.export import export
    from affectmap.evaluation.evaluate import evaluate
    from affectmap.inference.analyzer import Analyzer, load
    from affectmap.inference.results import ClipResult, EndOfRecording, Label, RunSummary
    from affectmap.inference.timeline import Stream
    from affectmap.inputs.lexicon import read_lexicon
    from affectmap.output.timelines.data import FigureOptions
    from affectmap.rating_analysis.analysis import ratings
    from affectmap.statistics.comparison import compare
    from affectmap.statistics.comparison_report import Comparison
    from affectmap.statistics.selection import Selection, select
    from affectmap.statistics.summary import Summary, summarize
    from affectmap.study.run import run_study
    from affectmap.training.options import Training
    from affectmap.training.train import measure_words, train

__version__ = "0.1.0"
__all__ = [
    "AffectmapError",
    "Analyzer",
    "AudioError",
    "ClipResult",
    "Comparison",
    "DecoderPool",
    "EndOfRecording",
    "FigureOptions",
    "InputError",
    "Label",
    "Lexicon",
    "LiveAudio",
    "ModelError",
    "ModelInfo",
    "Result",
    "Results",
    "RunSummary",
    "Selection",
    "Status",
    "Stream",
    "Summary",
    "Training",
    "Word",
    "compare",
    "download",
    "evaluate",
    "export",
    "list_models",
    "load",
    "measure_words",
    "ratings",
    "read_lexicon",
    "run_study",
    "select",
    "summarize",
    "train",
]

# Imported on first use, so that `--help` and `analyze` do not import pandas.
_LAZY_EXPORTS = {
    "inference.analyzer": ("Analyzer", "load"),
    "inference.results": ("ClipResult", "EndOfRecording", "Label", "RunSummary"),
    "audio.decoder_pool": ("DecoderPool",),
    "audio.source": ("LiveAudio",),
    "output.timelines.data": ("FigureOptions",),
    "inference.timeline": ("Stream",),
    "avd.lexicon": ("Lexicon", "Word"),
    "inputs.lexicon": ("read_lexicon",),
    "avd.results": ("Result", "Results", "Status"),
    "deployment.catalog": ("ModelInfo", "download", "list_models"),
    "deployment.export": ("export",),
    "evaluation.evaluate": ("evaluate",),
    "rating_analysis.analysis": ("ratings",),
    "statistics.comparison": ("compare",),
    "statistics.comparison_report": ("Comparison",),
    "statistics.selection": ("Selection", "select"),
    "statistics.summary": ("Summary", "summarize"),
    "study.run": ("run_study",),
    "training.options": ("Training",),
    "training.train": ("train", "measure_words"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY_EXPORTS.items():
        if name in names:
            return getattr(import_module(f"affectmap.{module}"), name)
    raise AttributeError(f"module 'affectmap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
