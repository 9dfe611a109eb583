import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from affectmap import InputError, read_lexicon
from affectmap.avd.lexicon import measure_lexicon, normalize_word
from affectmap.inputs.lexicon import format_lexicon, load_norms

HEADER = "word,arousal,valence,dominance"


@pytest.fixture
def rated():
    rng = np.random.default_rng(0)
    index = rng.integers(3, size=3000)
    mixing = [[0.1, 0, 0], [0.02, 0.08, 0], [0.07, 0, 0.05]]
    points = np.array([[0.7, 0.3, 0.7], [0.7, 0.7, 0.5], [0.3, 0.3, 0.3]])[index]
    points += rng.normal(size=(3000, 3)) @ mixing
    return np.array(["angry", "happy", "sad"])[index], points


@pytest.fixture
def parse_lexicon(tmp_path):
    def read(text):
        (tmp_path / "mine.csv").write_text(text, encoding="utf-8")
        return read_lexicon(tmp_path / "mine.csv")

    return read


def test_measured_words_match_linear_discriminant_analysis(rated):
    words, points = rated
    oracle = LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(points, words)
    actual = measure_lexicon(words, points, "test").compute_membership(points)
    assert actual == pytest.approx(oracle.predict_proba(points), abs=0.02)


def test_density_is_marginal_over_missing_dimensions(rated):
    word, points = measure_lexicon(*rated, "test")["sad"], rated[1][:9].copy()
    points[:, 1] = np.nan
    oracle = multivariate_normal(word.center[::2], word.covariance[::2, ::2])
    assert word.compute_log_density(points) == pytest.approx(oracle.logpdf(points[:, ::2]))


def test_measure_lexicon_gives_single_items_the_default_spread():
    lexicon = measure_lexicon(["a", "b"], np.array([[0.1, 0.2, np.nan], [0.5, 0.5, 0.5]]), "test")
    assert lexicon["b"].covariance == pytest.approx(0.12**2 * np.eye(3))
    assert np.isnan(lexicon["a"].center[2])


def test_format_lexicon_round_trips(rated, parse_lexicon):
    measured = measure_lexicon(*rated, "a, b")
    for name, word in parse_lexicon(format_lexicon(measured)).items():
        assert word.center == pytest.approx(measured[name].center, abs=1e-4)
        assert word.covariance == pytest.approx(measured[name].covariance, abs=2e-5)
        assert word.source == "a, b"


def test_format_lexicon_escapes_formulas(parse_lexicon):
    text = format_lexicon(parse_lexicon(f"{HEADER}\n=1+1,0.5,0.5,0.5\n"))
    assert "\n'=1+1," in text
    assert list(parse_lexicon(text)) == ["=1+1"]


def test_read_lexicon_accepts_a_spreadsheet_export(parse_lexicon):
    lexicon = parse_lexicon(
        "My words\n\nWord;Activation;Valence;Dominance;Spread\nAnger;0,8;0,2;0,7;0,2\n"
    )
    assert lexicon["angry"].center.tolist() == [0.8, 0.2, 0.7]
    assert lexicon["angry"].covariance == pytest.approx(0.04 * np.eye(3))
    assert lexicon.sources == "mine.csv"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("\nwry,5,2,3", "row 2: arousal is 5.*--scale"),
        ("\nsad,.1,.1,.1\nSadness,.2,.2,.2", "row 3: 'sad' is defined twice"),
        ("\n,.1,.1,.1", "row 2: the word is missing"),
        ("\nwry,,,", "row 2: 'wry' has no values"),
        (",spread\nwry,.1,.1,.1,0", "row 2: spread is 0"),
        (",arousal_valence_correlation\nwry,.1,.1,.1,1", "row 2: these correlations"),
        ("", "has 0 words"),
    ],
)
def test_read_lexicon_error_names_the_row(parse_lexicon, rows, message):
    with pytest.raises(InputError, match=f"mine.csv.*{message}"):
        parse_lexicon(HEADER + rows)


def test_select_suggests_close_matches():
    assert list(load_norms().select("Sadness, anger,angry")) == ["sad", "angry"]
    with pytest.raises(InputError, match=r"'frustated' is not defined\. Did you mean frustrated"):
        load_norms().select(["happy", "frustated"])


def test_built_in_words_are_the_published_norms(corpora):
    published = pd.read_csv(corpora / "glasgow_norms.csv", index_col=0, keep_default_na=False)
    entries = {"contemptuous": "contempt", "surprised": "surprise"}
    assert len(load_norms()) >= 30
    for name, word in load_norms().items():
        ratings = published.loc[entries.get(name, name), ["Arousal", "Valence", "Dominance"]]
        assert word.center == pytest.approx((ratings.to_numpy(float) - 1) / 8, abs=6e-4)


@pytest.mark.parametrize(
    ("word", "spellings"),
    [
        ("angry", ["anger", "ang", "Angry", " ANGER\t", "angry.", "\uff41ng"]),
        ("happy", ["hap", "Happiness"]),
        ("fearful", ["fear", "FEA"]),
        ("disgusted", ["Disgust", "dis"]),
        ("surprised", ["Surprise", "sur"]),
        ("contemptuous", ["Contempt"]),
        ("bored", ["boredom"]),
        ("other", ["oth", "Other"]),
        ("énervé", ["E\u0301nerve\u0301", "ÉNERVÉ"]),
    ],
)
def test_normalize_word_merges_spellings(word, spellings):
    assert {normalize_word(text) for text in [word, *spellings]} == {word}


def test_normalize_word_keeps_synonyms_and_letter_codes():
    words = ["joyful", "furious", "a", "f", "worn out"]
    assert [normalize_word(word) for word in words] == words


@settings(derandomize=True)
@given(st.text())
def test_normalize_word_is_idempotent(text):
    word = normalize_word(text)
    assert normalize_word(word) == word
