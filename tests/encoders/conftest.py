import pytest

_WAVEFORM = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "conv_dim": (16,) * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
_SMALL = {
    "wav2vec2": _WAVEFORM,
    # With this maximum, one second of audio has exact, logarithmic and clipped position buckets.
    "wavlm": {**_WAVEFORM, "num_buckets": 16, "max_bucket_distance": 30},
    "whisper": {
        "d_model": 32,
        "encoder_ffn_dim": 64,
        "encoder_layers": 3,
        "encoder_attention_heads": 2,
        "decoder_ffn_dim": 8,
        "decoder_layers": 1,
        "decoder_attention_heads": 2,
    },
}


@pytest.fixture(scope="session")
def small_checkpoint(tmp_path_factory):
    """Save a small model of a family with random weights, and return it with its directory."""
    import torch
    import transformers

    torch.set_num_threads(1)  # For small models, further threads would only busy-wait.

    def save(family, **changes):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **_SMALL[family] | changes)
        model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
        # Initial biases are zero and norm weights are one, which would hide errors in a graph.
        for weights in model.parameters():
            weights += 0.1 * torch.randn_like(weights)
        directory = tmp_path_factory.mktemp(family)
        model.save_pretrained(directory)
        return model, directory

    return save


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
