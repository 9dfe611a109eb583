"""The compact Whisper graph in torch, with frozen weights and a trainable adapter."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from affectmap.encoders.adapter import DOWN, GATE, MIN_FRAME_WEIGHT, UP
from affectmap.encoders.graph import Tensors, get_affine
from affectmap.encoders.whisper import LAYERS, POSITIONS

_HEAD_WIDTH = 64
_KERNEL_WIDTH, _STEM_STRIDE = 3, 4


class AdapterNetwork:
    """Maps spectrograms to pooled features. Their frames are concatenated, so none is padding.

    Attributes:
        adapter: The trainable tensors, by their names in an adapter's file.
    """

    def __init__(
        self, tensors: Tensors, layer_count: int, rank: int, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        self._tensors, self._layer_count, self._dtype = tensors, layer_count, dtype
        positions = torch.tensor(tensors[POSITIONS])
        self._positions = (positions[:-1:2] + positions[1::2]) / 2
        blocks = ("fc1", "fc2", *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")))
        names = [f"{LAYERS}{index}.{block}" for index in range(layer_count) for block in blocks]
        names.remove(f"{LAYERS}{layer_count - 1}.fc2")

        self._frozen: dict[str, tuple[Tensor, Tensor]] = {}
        feature_count = len(tensors[f"{LAYERS}{layer_count - 1}.fc1.weight"])
        self.adapter = {GATE: torch.zeros(feature_count)}
        for name in ("encoder.conv1", "encoder.conv2", *names):
            weight, bias = (torch.tensor(array, dtype=dtype) for array in get_affine(tensors, name))
            self._frozen[name] = weight.flatten(1), bias
            output_count, input_count = weight.flatten(1).shape
            self.adapter[f"{name}.weight{UP}"] = torch.zeros(output_count, rank)
            self.adapter[f"{name}.weight{DOWN}"] = torch.randn(rank, input_count) / input_count**0.5
        for tensor in self.adapter.values():
            tensor.requires_grad_()

    def __call__(self, spectrograms: Sequence[Tensor]) -> Tensor:
        """Return windows × features for spectrograms of time × bands."""
        frames, lengths = self._apply_stem(spectrograms)
        for index in range(self._layer_count):
            name = f"{LAYERS}{index}"
            frames = frames + self._apply_attention(frames, lengths, f"{name}.self_attn")
            normalized = self._normalize(frames, f"{name}.final_layer_norm")
            activations = functional.gelu(self._apply_linear(normalized, f"{name}.fc1"))
            if index + 1 < self._layer_count:
                frames = frames + self._apply_linear(activations, f"{name}.fc2")
        activations = activations.float()
        weights = torch.sigmoid(activations @ self.adapter[GATE]) + MIN_FRAME_WEIGHT
        pooling = torch.block_diag(*(part / part.sum() for part in weights.split(lengths)))
        return pooling @ activations

    def _apply_stem(self, spectrograms: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
        taps = [_pad_time(part).unfold(0, _KERNEL_WIDTH, 1).flatten(1) for part in spectrograms]
        first = functional.gelu(self._apply_linear(torch.cat(taps), "encoder.conv1"))
        padded = map(_pad_time, first.split([len(part) for part in spectrograms]))
        taps = [_stack_strided((part[:-2] + part[2:]) / 2) for part in padded]
        lengths = [len(part) for part in taps]
        frames = functional.gelu(self._apply_linear(torch.cat(taps), "encoder.conv2"))
        return frames + torch.cat([self._positions[:length] for length in lengths]), lengths

    def _apply_attention(self, frames: Tensor, lengths: list[int], name: str) -> Tensor:
        normalized = self._normalize(frames, f"{name}_layer_norm")
        projections = [self._apply_linear(normalized, f"{name}.{part}_proj") for part in "qkv"]
        windows = zip(*(projection.split(lengths) for projection in projections), strict=True)
        attended = [_attend(*window) for window in windows]
        return self._apply_linear(torch.cat(attended), f"{name}.out_proj")

    def _apply_linear(self, frames: Tensor, name: str) -> Tensor:
        up, down = (self.adapter[f"{name}.weight{part}"].to(self._dtype) for part in (UP, DOWN))
        frames = frames.to(self._dtype)
        return torch.addmm(functional.linear(frames, *self._frozen[name]), frames @ down.T, up.T)

    def _normalize(self, frames: Tensor, name: str) -> Tensor:
        weight, bias = map(torch.tensor, get_affine(self._tensors, name))
        return functional.layer_norm(frames, weight.shape, weight, bias).to(self._dtype)


def _pad_time(frames: Tensor) -> Tensor:
    return functional.pad(frames, (0, 0, 1, 1))


def _stack_strided(frames: Tensor) -> Tensor:
    """Return the inputs of the strided convolution, in the order of its flattened weight."""
    count = (len(frames) - _KERNEL_WIDTH) // _STEM_STRIDE + 1
    taps = [frames[tap::_STEM_STRIDE][:count] for tap in range(_KERNEL_WIDTH)]
    return torch.stack(taps, dim=2).flatten(1)


def _attend(*projections: Tensor) -> Tensor:
    """Return one window's self-attention. float32 avoids compiling a kernel for each length."""
    heads = (part.float().unflatten(1, (-1, _HEAD_WIDTH)).transpose(0, 1) for part in projections)
    attended = functional.scaled_dot_product_attention(*(part[None] for part in heads))
    return attended[0].transpose(0, 1).flatten(1)
