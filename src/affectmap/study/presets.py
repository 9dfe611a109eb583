"""The presets of `study`. `--help` imports this module, so it has no heavy imports."""

from dataclasses import dataclass

from affectmap.training.options import HEADS, NETWORKS, OBJECTIVES, RIDGE


@dataclass(frozen=True)
class Preset:
    """The features, heads and experiments of a study.

    Attributes:
        main_features: The features of the experiments outside the grid, if the grid has them.
        unbalanced: Whether direct classifiers weight clips equally, rather than words.
    """

    features: tuple[str, ...]
    heads: tuple[str, ...]
    objectives: tuple[str, ...] = OBJECTIVES
    main_features: str = "whisper"
    future_work: bool = False
    unseen_words: bool = False
    unbalanced: bool = False


PRESETS = {
    "full": Preset(
        ("mel", "wav2vec2", "wavlm", "whisper"), HEADS, future_work=True, unseen_words=True
    ),
    "paper": Preset(
        ("mel", "wav2vec2", "wavlm"),
        NETWORKS,
        ("regressor", "classifier"),
        main_features="wav2vec2",
        unseen_words=True,
        unbalanced=True,
    ),
    "quick": Preset(("mel", "whisper"), (RIDGE, "mlp")),
}
