import numpy as np

from affectmap.corpora import read_corpus
from affectmap.encoders.encoder import Encoder
from affectmap.encoders.settings import choose_encoder
from affectmap.training.extraction import AUGMENTATION
from affectmap.training.features import extract_features


def test_offloaded_features_equal_those_of_threads(rated_manifest, tmp_path, monkeypatch, request):
    clips, encoder = read_corpus(rated_manifest).clips[:8], Encoder(choose_encoder("mel"))
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "threads"))
    expected = extract_features(clips, encoder, (AUGMENTATION, 0))

    offloaded_results = request.getfixturevalue("offloaded_results")
    monkeypatch.setenv("AFFECTMAP_CACHE", str(tmp_path / "processes"))
    actual = extract_features(clips, encoder, (AUGMENTATION, 0))
    np.testing.assert_array_equal(actual.pooled, expected.pooled)
    assert actual.digests == expected.digests
    assert len(offloaded_results) == len(clips) and all(offloaded_results)
