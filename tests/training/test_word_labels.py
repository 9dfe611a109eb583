"""Training the default head on word labels, listeners' votes and plain speech."""

import numpy as np
import pandas as pd
import pytest

import affectmap
from affectmap import InputError
from affectmap.corpora import Corpus
from affectmap.model.linear import LinearHead, MixtureHead
from affectmap.training.plain_speech import PlainSpeech
from affectmap.training.targets import make_word_targets

DIMENSIONS = ["arousal", "valence", "dominance"]
WORDS = ["angry", "happy", "neutral", "sad"]
MIN_ACCURACY = 0.6  # Chance is 0.25.


@pytest.fixture
def train(tmp_path):
    def train_model(corpus, name="model", **options):
        defaults = {} if "start" in options else {"features": "mel"}
        return affectmap.train(corpus, tmp_path / name, **defaults | options)

    return train_model


@pytest.fixture(scope="module")
def held_out(rated_manifest):
    """The clips of the speakers s4 and s5."""
    table = pd.read_csv(rated_manifest)[48:].reset_index(drop=True)
    return table.assign(file=table["file"].map(rated_manifest.with_name))


def drop_ratings(table):
    """Return the words of the speakers s0 to s3."""
    return table[:48].drop(columns=DIMENSIONS)


def predict(analyzer, clips, **options):
    return analyzer.analyze(list(clips["file"]), **options).to_dataframe()


def compute_accuracy(analyzer, clips):
    return (predict(analyzer, clips)["word"] == clips["word"]).mean()


@pytest.mark.parametrize(
    ("targets", "labels", "head_type"),
    [
        (None, "ratings", LinearHead),
        ("words", "words", MixtureHead),
        ("Words, ratings", "ratings and words", MixtureHead),
    ],
)
def test_targets_select_the_labels(train, rewrite_corpus, held_out, targets, labels, head_type):
    analyzer = train(rewrite_corpus(lambda table: table[:48]), targets=targets)
    assert analyzer.model.provenance.describe_training_data() == f"{labels} in rated"
    assert isinstance(analyzer.model.head, head_type)
    assert compute_accuracy(analyzer, held_out) > MIN_ACCURACY
    assert predict(analyzer, held_out)[DIMENSIONS].corrwith(held_out[DIMENSIONS]).min() > 0.4


@pytest.mark.parametrize(
    ("transform", "targets", "message"),
    [
        (lambda table: table, "votes", "`targets` is 'votes'"),
        (drop_ratings, "ratings,words", "at least 10 clips with audio and a rating"),
        (lambda table: table.drop(columns="word"), "words", "has 0 of 0"),
        (lambda table: drop_ratings(table).assign(word="sad"), None, "has 48 of 1"),
        (lambda table: drop_ratings(table)[:9], None, "needs 10 clips"),
    ],
)
def test_train_rejects_targets_without_labels(train, rewrite_corpus, transform, targets, message):
    with pytest.raises(InputError, match=message):
        train(rewrite_corpus(transform), targets=targets)


@pytest.mark.parametrize("start", [None, "bundled", "emotale"])
def test_train_learns_a_corpus_with_only_words(train, rewrite_corpus, held_out, start):
    analyzer = train(rewrite_corpus(drop_ratings), **{"start": start} if start else {})
    provenance = analyzer.model.provenance
    assert provenance.training_sets[-1].labels == "words"
    accuracy = compute_accuracy(analyzer, held_out)
    assert accuracy >= 0.5
    if start:
        original = affectmap.load(start)
        assert compute_accuracy(original, held_out) < accuracy
        assert provenance.terms == original.model.provenance.terms != ()
        assert set(analyzer.model.lexicon) == set(original.model.lexicon)


def test_train_on_ratings_ignores_the_words(train, rewrite_corpus, tmp_path):
    train(rewrite_corpus(lambda table: table), "original")
    rng = np.random.default_rng(0)
    train(rewrite_corpus(lambda table: table.assign(word=rng.permutation(table["word"]))), "other")
    for name, is_equal in (("head.safetensors", True), ("lexicon.csv", False)):
        original, other = ((tmp_path / item / name).read_bytes() for item in ("original", "other"))
        assert (original == other) == is_equal


def test_rated_clips_without_words_count_for_the_nearest_word(train, rewrite_corpus, held_out):
    manifest = rewrite_corpus(lambda table: table[:48].assign(word=table["word"][:12]))
    analyzer = train(manifest, targets="ratings,words")
    assert analyzer.model.provenance.training_sets[0].clip_count == 48
    assert compute_accuracy(analyzer, held_out) > MIN_ACCURACY


def test_make_word_targets_blends_labels_with_votes():
    clips = pd.DataFrame({"id": list("abcde"), "word": ["sad", "sad", None, None, "other"]})
    votes = pd.DataFrame({"id": list("aaacce"), "word": ["sad", "angry", "bored"] + ["angry"] * 3})
    corpus = Corpus.from_tables("votes", "manifest", clips, votes)
    targets = make_word_targets(corpus, ["angry", "sad"], vote_weight=0.4)
    np.testing.assert_allclose(targets, [[0.2, 0.8], [0, 1], [1, 0], [0, 0], [0, 0]])


def test_train_learns_from_minority_votes(train, rewrite_corpus, held_out):
    def add_votes(table, minority_word):
        table = drop_ratings(table)
        minority = table.assign(rater="c", word=table["word"].replace("sad", minority_word))
        return pd.concat([table.assign(rater="a"), table.assign(rater="b"), minority])

    sad_clips = held_out[held_out["word"] == "sad"]
    unanimous, split = (
        predict(train(rewrite_corpus(lambda table, word=word: add_votes(table, word))), sad_clips)
        for word in ("sad", "neutral")
    )
    assert split["p_neutral"].mean() > unanimous["p_neutral"].mean()


def test_neutral_makes_similar_speech_neutral(train, rewrite_corpus, held_out, caplog):
    manifest, sad_clips = rewrite_corpus(drop_ratings), held_out[held_out["word"] == "sad"]
    plain_files = [*sad_clips["file"][::2], manifest.with_name("clip2.wav")]
    baseline, adapted = train(manifest), train(manifest, "adapted", neutral=plain_files)
    assert "Ignoring 1 clips of `neutral` that are in the corpus" in caplog.text
    plain_set = adapted.model.provenance.training_sets[-1]
    assert (plain_set.labels, plain_set.clip_count) == ("plain speech", 3)
    before, after = (
        predict(analyzer, sad_clips[1::2])["p_neutral"].mean() for analyzer in (baseline, adapted)
    )
    assert after > before + 0.1


def test_plain_speech_excludes_held_out_speakers(rated_corpus):
    clips = pd.DataFrame({"id": list("abcd"), "speaker": ["s0", "S5", None, "guest"]})
    plain = PlainSpeech(Corpus.from_tables("plain", "manifest", clips), None, np.arange(4))
    assert plain.select(rated_corpus, np.arange(60)).tolist() == [0, 2, 3]
    assert plain.select(rated_corpus, np.arange(72)).tolist() == [0, 1, 2, 3]


def test_undefined_word_needs_a_lexicon(train, rewrite_corpus, held_out, tmp_path):
    manifest = rewrite_corpus(lambda table: drop_ratings(table).replace("sad", "wistful"))
    with pytest.raises(InputError, match=r"no lexicon defines: 'wistful'.* as `lexicon`"):
        train(manifest)
    assert not (tmp_path / "model").exists()

    lexicon = tmp_path / "mine.csv"
    lexicon.write_text("word,arousal,valence,dominance\nwistful,0.2,0.2,0.2\n")
    analyzer = train(manifest, lexicon=lexicon)
    assert analyzer.words("wistful")["wistful"].center.tolist() == [0.2, 0.2, 0.2]
    rows = predict(analyzer, held_out[held_out["word"] == "sad"], words=[*WORDS[:3], "wistful"])
    assert (rows["word"] == "wistful").mean() > 0.7


DEGENERATE_CORPORA = {
    "one speaker": lambda table: table.assign(speaker="s0"),
    "two speakers": lambda table: table[:24],
    "no speakers": lambda table: table.drop(columns="speaker"),
    "twelve clips": lambda table: table[:12],
    "two words": lambda table: table[table["word"].isin(["angry", "sad"])],
    "no neutral": lambda table: table[table["word"] != "neutral"],
    "one clip of a word": lambda table: table.assign(word=["bored", *table["word"][1:]]),
    "one word per speaker": lambda table: table.assign(speaker=table["word"]),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("targets", ["words", "ratings,words"])
@pytest.mark.parametrize("case", DEGENERATE_CORPORA)
def test_train_fits_a_degenerate_corpus(train, rewrite_corpus, held_out, case, targets):
    manifest = rewrite_corpus(lambda table: DEGENERATE_CORPORA[case](table[:48]))
    analyzer = train(manifest, targets=targets)
    words = sorted(set(pd.read_csv(manifest)["word"]) - {"bored"})
    assert list(analyzer.model.head.words) == words
    clips = held_out[held_out["word"].isin(words)]
    results = analyzer.analyze(list(clips["file"]), words=words)
    np.testing.assert_allclose([result.distribution.sum() for result in results], 1)
    assert np.mean(clips["word"] == [result.word for result in results]) > 1 / len(words) + 0.15


def test_train_holds_out_each_of_three_corpora(train, rewrite_corpus, held_out):
    directory = rewrite_corpus(drop_ratings).parent
    table, manifests = pd.read_csv(directory / "rated.csv"), []
    for index, excluded_word in enumerate(["angry", "happy", "sad"]):
        part = table[16 * index : 16 * index + 16]
        manifests.append(directory / f"part{index}.csv")
        part[part["word"] != excluded_word].to_csv(manifests[-1], index=False)
    analyzer = train(manifests)
    assert analyzer.model.provenance.describe_training_data() == "words in part0, part1, part2"
    assert compute_accuracy(analyzer, held_out) > MIN_ACCURACY
