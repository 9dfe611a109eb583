"""Properties of the bundled mixture models that hold after retraining."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from affectmap.avd.lexicon import DEFAULT_WORDS, Lexicon, Word
from affectmap.inputs.lexicon import load_norms
from affectmap.model.classifier import WordClassifier
from affectmap.model.posterior import Posterior
from affectmap.model.serialization import BUNDLED_DIRECTORY, load_model


@pytest.fixture(scope="module", params=["bundled", "open"])
def model(request):
    return load_model(request.param)


@pytest.mark.parametrize("magnitude", [0, 1, 1000])
def test_mixture_posterior_sums_to_one(model, magnitude):
    rng, head = np.random.default_rng(0), model.head
    pooled = magnitude * rng.normal(size=(20, head.projection.shape[1]))
    posteriors = head.compute_posterior(
        head.compute_logits(pooled), head.rating_head.predict_pooled(pooled), rng.uniform(0, 9, 20)
    )
    assert posteriors.min() >= 0
    np.testing.assert_allclose(posteriors.sum(axis=1), 1)


def test_confidence_falls_for_short_windows(model, speech):
    window = model.encode_window(speech)
    classifier = model.make_classifier(model.resolve_lexicon(None, None))
    windows = [window._replace(seconds=seconds) for seconds in (0.3, 1, 5, 10)]
    shortest, short, long, longest = (
        classifier.predict_proba(model.head.predict_proba(item)).max() for item in windows
    )
    assert shortest < short < long == longest


def test_uncovered_word_is_never_ok(model, caplog):
    corner = Word("eerie", np.array([0.0, 1, 0]), 0.1**2 * np.eye(3), "test")
    words = model.resolve_lexicon(None, None) | Lexicon([corner])
    posterior = Posterior(model.grid.make_soft_labels(corner.center[None])[0], ood_score=0)
    unchecked = WordClassifier(model.grid, model.calibration, words)
    assert unchecked.make_result(posterior, file=None).status == "ok"

    result = model.make_classifier(words).make_result(posterior, file=None)
    assert (result.word, result.status) == ("eerie", "unsure")
    assert "hardly covers this word" in result.message and "hardly covers eerie" in caplog.text


def test_default_and_trained_words_are_covered(model):
    words = model.vocabulary.select([*DEFAULT_WORDS, "fearful", "disgusted", "surprised"])
    assert model.find_uncovered_words(words) == []


def test_open_model_has_only_commercial_sources():
    for name in ("model.json", "lexicon.csv"):
        text = (BUNDLED_DIRECTORY / "open" / name).read_text("utf-8").lower()
        assert not any(source in text for source in ("emotale", "whiser", "ravdess", "nemo"))
    model = load_model("open")
    assert {terms.commercial_use for terms in model.provenance.terms} == {True}
    assert model.lexicon.sources == load_norms().sources
    assert not np.isin(
        load_model("emotale").provenance.fingerprints, model.provenance.fingerprints
    ).any()


@pytest.mark.parametrize("name", ["bundled", "emotale"])
def test_models_with_emotale_exclude_commercial_use(name):
    terms = {item.source: item for item in load_model(name).provenance.terms}
    assert not terms["EmoTale"].commercial_use


def test_default_model_calls_read_speech_neutral(corpora, analyzer):
    files = sorted((corpora / "librispeech/audio").iterdir())[::8]
    assert np.mean([result.word == "neutral" for result in analyzer.analyze(files)]) > 0.6


def test_default_model_recognizes_acted_words(corpora, analyzer):
    table = pd.read_csv(corpora / "ravdess/manifest.csv")
    table = table[table["word"].isin(DEFAULT_WORDS)].groupby("word").sample(15, random_state=0)
    results = analyzer.analyze([corpora / "ravdess" / file for file in table["file"]])
    assert balanced_accuracy_score(table["word"], [result.word for result in results]) > 0.5
