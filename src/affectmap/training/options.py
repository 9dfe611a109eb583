"""The options of network training. `--help` imports this module, so it has no heavy imports."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

from affectmap.errors import InputError

RIDGE = "ridge"
NETWORKS = ("mlp", "cnn", "cnn-transformer")
HEADS = (RIDGE, *NETWORKS)
OBJECTIVES = ("distribution", "regressor", "classifier")
TARGETS = ("ratings", "words")
LOSSES = ("mse", "ccc")
DEVICES = ("cpu", "cuda")

_REQUIRED_OBJECTIVES = {
    "loss": "regressor",
    "loss_weights": "regressor",
    "soft_labels": "classifier",
    "unbalanced": "classifier",
}


@dataclass(frozen=True)
class Training:
    """The options of a network.

    Attributes:
        objective: `distribution` over AVD, `regressor` of an AVD point, or direct `classifier`.
        loss: A regressor's loss, `mse` or `ccc`.
        loss_weights: A regressor's weight for each dimension, by name. The default is 1.
        soft_labels: A classifier learns the fractions of raters' votes instead of one word.
        unbalanced: A classifier weights every clip equally, instead of every word.
        augment: Also learn from a copy of each clip in another room, microphone and noise.
        fine_tune: Also train the feed-forward block of the encoder's top layer.
        epochs: The maximum number of epochs. Early stopping usually ends training sooner.
        device: The torch device, `cpu` or `cuda`.
    """

    objective: str = "distribution"
    loss: str = "mse"
    loss_weights: Mapping[str, float] | None = None
    soft_labels: bool = False
    unbalanced: bool = False
    augment: bool = False
    fine_tune: bool = False
    epochs: int = 60
    device: str = "cpu"

    def __post_init__(self) -> None:
        from affectmap.avd.scale import DIMENSIONS

        for name, choices in (("objective", OBJECTIVES), ("loss", LOSSES), ("device", DEVICES)):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"There is no {name} {value!r}. Use {', '.join(choices)}.")
        for name in self.get_changed_options():
            if (required := _REQUIRED_OBJECTIVES.get(name, self.objective)) != self.objective:
                raise InputError(f"`{name}` is for a {required}. Set `objective` to {required}.")
        for name, weight in (self.loss_weights or {}).items():
            if name not in DIMENSIONS or not 0 < weight < math.inf:
                raise InputError(
                    f"The loss weight {name}={weight} is not a positive weight of "
                    f"{', '.join(DIMENSIONS)}."
                )
        if self.epochs < 1:
            raise InputError(f"Training needs at least 1 epoch, not {self.epochs}.")

    def get_changed_options(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in vars(self).items() if value != defaults[name]}
