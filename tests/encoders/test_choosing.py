import json

import pytest

from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import EncoderSettings, choose_encoder
from affectmap.errors import InputError, ModelError


@pytest.mark.parametrize("features", ["mel", "whisper", "wav2vec2"])
def test_choose_encoder_needs_no_hub_for_defaults(features, monkeypatch):
    monkeypatch.delattr("affectmap.encoders.hub.open_checkpoint")
    settings = choose_encoder(features)
    assert EncoderSettings.from_dict(json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize(
    ("features", "layers", "message"),
    [
        ("hubert", None, "whisper, wav2vec2, wavlm, mel"),
        ("mel:{}", None, "no checkpoint or layers"),
        ("mel", [1], "no checkpoint or layers"),
        ("wav2vec2:{}", None, "a wavlm checkpoint"),
        ("wavlm:{}", [4], "layers 0 to 3"),
        ("wavlm:{}", [-1], "layers 0 to 3"),
        ("wavlm:{}/missing", None, "not a checkpoint"),
        ("wavlm:{}/config.json", None, "not a checkpoint"),
    ],
)
def test_choose_encoder_rejects_invalid_arguments(small_checkpoint, features, layers, message):
    with pytest.raises(InputError, match=message):
        choose_encoder(features.format(small_checkpoint("wavlm")[1]), layers)


def test_choose_encoder_takes_the_last_layers_of_a_shallow_checkpoint(small_checkpoint):
    assert choose_encoder(f"whisper:{small_checkpoint('whisper')[1]}").layers == (1, 2, 3)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "pytorch_model.bin"])
def test_encoder_rejects_a_truncated_checkpoint(small_checkpoint, file):
    directory = small_checkpoint("wav2vec2")[1]
    if file == "pytorch_model.bin":
        (directory / "model.safetensors").rename(directory / file)
    (directory / file).write_bytes((directory / file).read_bytes()[:200])
    with pytest.raises(ModelError, match="damaged"):
        Encoder(choose_encoder(f"wav2vec2:{directory}")).load()


@pytest.mark.parametrize("overrides", [{"hidden_act": "relu"}, {"adapter_attn_dim": 4}])
def test_encoder_rejects_unsupported_architectures(small_checkpoint, overrides):
    directory = small_checkpoint("wav2vec2", **overrides)[1]
    with pytest.raises(InputError, match=r"GELU|adapters"):
        Encoder(choose_encoder(f"wav2vec2:{directory}")).load()


def test_encoder_rejects_a_graph_too_large_for_onnx(small_checkpoint, empty_cache, monkeypatch):
    monkeypatch.setattr("affectmap.encoders.graph._MAX_GRAPH_BYTES", 10_000)
    with pytest.raises(InputError, match="Choose earlier"):
        Encoder(choose_encoder(f"wavlm:{small_checkpoint('wavlm')[1]}")).load()
