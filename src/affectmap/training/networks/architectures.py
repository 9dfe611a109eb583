"""The MLP, CNN and CNN-Transformer heads, and their layers. The paper does not give their sizes.

A sequence is batch × time × width. Its `mask` is batch × time × 1, and false for padding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from affectmap.model.head import EncodedWindow
from affectmap.training.top_block import TopBlock

_HIDDEN_SIZE, _CHANNEL_COUNT = 128, 64
_INPUT_NOISE_STD = 0.3

_DROPOUT_RATE = 0.1
_KERNEL_SIZE = 5
_HEAD_COUNT = 4
_VARIANCE_FLOOR = 1e-4


@dataclass(frozen=True, eq=False)
class Batch:
    """The features of several windows.

    Attributes:
        pooled: Windows × features.
        steps: Windows × time × width. Empty for a network that does not read sequences.
        mask: Windows × time × 1, false for padding.
    """

    pooled: Tensor
    steps: Tensor
    mask: Tensor

    @classmethod
    def from_windows(cls, windows: Sequence[EncodedWindow], device: str) -> Self:
        """Collate `windows` on `device`, padding their sequences with zeros."""
        pooled = torch.from_numpy(np.stack([window.pooled for window in windows]))
        sequences = [
            torch.zeros(0, 0) if window.frames is None else torch.tensor(window.frames)
            for window in windows
        ]
        steps = pad_sequence(sequences, batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        mask = torch.arange(steps.shape[1]) < lengths[:, None]
        return cls(pooled.to(device).float(), steps.to(device).float(), mask[..., None].to(device))


class Network(nn.Module):
    """A head network. Objectives differ only in `output_size`.

    Args:
        name: `mlp`, `cnn` or `cnn-transformer`.
        sample: Training windows, which give the input size and the standardization statistics.
        output_size: The number of outputs.
        top_block: The encoder's top block, if it is to be fine-tuned.

    Attributes:
        input_widths: The last dimension of each field of a `Batch` that the network reads.
    """

    def __init__(
        self, name: str, sample: Batch, output_size: int, top_block: TopBlock | None
    ) -> None:
        super().__init__()
        self.top_block = TrainableTopBlock(top_block) if top_block else None
        self._is_sequential = name != "mlp"
        self.input_widths: dict[str, int] = {}
        if not self._is_sequential:
            self.input_widths["pooled"] = sample.pooled.shape[-1]
        if self._is_sequential or top_block:
            self.input_widths["steps"] = sample.steps.shape[-1]

        with torch.no_grad():
            inputs = self._compute_inputs(sample)
        self.standardization = Standardization(
            inputs[sample.mask[..., 0]] if self._is_sequential else inputs
        )
        width = _CHANNEL_COUNT if self._is_sequential else _HIDDEN_SIZE
        self.input_layer = Dense(inputs.shape[-1], width)
        self.sequence_layers = nn.ModuleList()
        if self._is_sequential:
            attention = [TransformerLayer(width)] if name == "cnn-transformer" else []
            convolutions = [ResidualConvolution(width), ResidualConvolution(width)]
            self.sequence_layers.extend([*convolutions, *attention, StatisticsPooling()])
        self.hidden_layer = Dense(_HIDDEN_SIZE, _HIDDEN_SIZE)
        self.output_layer = nn.Linear(_HIDDEN_SIZE, output_size)

    def forward(self, batch: Batch) -> Tensor:
        values = self.standardization(self._compute_inputs(batch))
        if self.training:
            # The noise is constant over time, like the offset that a speaker or a room causes.
            shape = (len(values), *[1] * (values.ndim - 2), values.shape[-1])
            values = values + _INPUT_NOISE_STD * torch.randn(shape, device=values.device)
        values = self.input_layer(values)
        for layer in self.sequence_layers:
            values = layer(values, batch.mask)
        outputs: Tensor = self.output_layer(self.hidden_layer(values))
        return outputs

    def _compute_inputs(self, batch: Batch) -> Tensor:
        if self.top_block is None:
            return batch.steps if self._is_sequential else batch.pooled
        if len(batch.steps) == 1:
            steps: Tensor = self.top_block(batch.steps)
        else:
            # The top block is the most expensive layer, so it skips the padding.
            mask = batch.mask[..., 0]
            packed: Tensor = self.top_block(batch.steps[mask])
            steps = packed.new_zeros(*mask.shape, packed.shape[1]).index_put((mask,), packed)
        if self._is_sequential:
            return steps
        return torch.cat([batch.pooled, compute_masked_mean(steps, batch.mask)], dim=1)


def gelu(values: Tensor) -> Tensor:
    """Apply the tanh approximation of GELU, which the encoders' `FastGelu` also computes."""
    return functional.gelu(values, approximate="tanh")


def compute_masked_mean(sequence: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over time, without the padding."""
    return (sequence * mask).sum(dim=1) / mask.sum(dim=1)


class Standardization(nn.Module):
    """Scales features to zero mean and unit variance on `sample`, with a floor on the variance."""

    mean: Tensor
    gain: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        std = sample.std(dim=0, correction=0)
        min_std = max(0.1 * float(std.median()), 1e-6)
        self.register_buffer("mean", sample.mean(dim=0))
        self.register_buffer("gain", 1 / std.clamp(min=min_std))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.gain


class Dense(nn.Linear):
    """A linear layer followed by GELU and dropout."""

    def forward(self, values: Tensor) -> Tensor:
        return functional.dropout(gelu(super().forward(values)), _DROPOUT_RATE, self.training)


class ResidualConvolution(nn.Module):
    """A pre-norm residual convolution over time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv1d(width, width, _KERNEL_SIZE, padding=_KERNEL_SIZE // 2)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        # Zeroing the padding makes the output independent of the other sequences' lengths.
        convolved = self.convolution((self.norm(sequence) * mask).transpose(1, 2))
        return sequence + gelu(convolved.transpose(1, 2))


class TransformerLayer(nn.Module):
    """A pre-norm Transformer layer. The preceding convolutions supply positional information."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.in_projection = nn.Linear(width, 3 * width)
        self.out_projection = nn.Linear(width, width)
        self.up_projection = nn.Linear(width, 2 * width)
        self.down_projection = nn.Linear(2 * width, width)

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        projected = self.in_projection(self.attention_norm(sequence))
        query, key, value = projected.unflatten(-1, (3, _HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        key_mask = mask.transpose(1, 2)[:, None]
        attended = functional.scaled_dot_product_attention(query, key, value, key_mask)
        mixed: Tensor = self.out_projection(attended.transpose(1, 2).flatten(2))
        sequence = sequence + mixed
        hidden = gelu(self.up_projection(self.feed_forward_norm(sequence)))
        update: Tensor = self.down_projection(hidden)
        return sequence + update


class StatisticsPooling(nn.Module):
    """Concatenates each channel's mean and standard deviation over time."""

    def forward(self, sequence: Tensor, mask: Tensor) -> Tensor:
        mean = compute_masked_mean(sequence, mask)
        variance = compute_masked_mean((sequence - mean[:, None]).square(), mask)
        return torch.cat([mean, (variance + _VARIANCE_FLOOR).sqrt()], dim=1)


class TrainableTopBlock(nn.Module):
    """The encoder's top block, initialized with its pretrained weights."""

    def __init__(self, block: TopBlock) -> None:
        super().__init__()
        self._input_name, self._operations = block.input_name, block.operations
        self.weights = nn.ParameterDict(
            {name: torch.tensor(weight) for name, weight in block.weights.items()}
        )

    def extra_repr(self) -> str:
        return repr(self._operations)

    def forward(self, frames: Tensor) -> Tensor:
        values = {self._input_name: frames, **self.weights}
        for operation in self._operations:
            inputs = [values[name] for name in operation.inputs]
            if operation.op_type == "LayerNormalization":
                operand, weight, bias = inputs
                result = functional.layer_norm(
                    operand, weight.shape, weight, bias, operation.epsilon
                )
            else:
                result = _TORCH_FUNCTIONS[operation.op_type](*inputs)
            values[operation.output] = result
        return result


_TORCH_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "MatMul": torch.matmul,
    "Add": torch.add,
    "FastGelu": gelu,
}
