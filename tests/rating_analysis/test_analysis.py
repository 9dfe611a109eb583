import math
import re
from dataclasses import replace
from itertools import permutations

import krippendorff
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from statsmodels.stats import inter_rater

from affectmap.avd.scale import DIMENSIONS
from affectmap.corpora import Corpus
from affectmap.errors import InputError
from affectmap.evaluation.mappers import DUMMIES, MAPPERS, make_mapper
from affectmap.rating_analysis.analysis import DENSITY_GRID_SIZE, estimate_density, ratings

pytestmark = pytest.mark.filterwarnings("error")


# Valence separates the words most, arousal a little, and dominance not at all.
CENTERS = {"neutral": (0.45, 0.5, 0.5), "angry": (0.6, 0.25, 0.5), "happy": (0.6, 0.75, 0.5)}
COUNTS = {"neutral": 120, "angry": 60, "happy": 60}
AROUSAL_BIAS = {"ann": 0.1, "bob": -0.05, "cy": -0.05}


@pytest.fixture(scope="module")
def corpus():
    rng = np.random.default_rng(0)
    words = rng.permutation([word for word, count in COUNTS.items() for _ in range(count)])
    points = rng.normal([CENTERS[word] for word in words], 0.08)
    clips = pd.DataFrame(points, columns=DIMENSIONS).assign(
        id=[f"clip{n}" for n in range(len(words))],
        speaker=[f"s{n % 7}" for n in range(len(words))],
        word=words,
    )
    individual = pd.concat(
        pd.DataFrame(rng.normal(points + np.array([bias, 0, 0]), 0.03), columns=DIMENSIONS).assign(
            id=clips["id"],
            rater=rater,
            word=np.where(rng.random(len(words)) < 0.7, words, rng.permutation(words)),
        )
        for rater, bias in AROUSAL_BIAS.items()
    )
    # The reference library's time grows with the square of the number of distinct ratings.
    return Corpus.from_tables("invented", "manifest", clips, individual.round(2))


@pytest.fixture(scope="module")
def valence_only(corpus):
    """One subset of dimensions in place of seven keeps the other tests quick."""
    return drop_columns(corpus, "arousal", "dominance")


@pytest.fixture(scope="module")
def report(corpus):
    return ratings(corpus)


def drop_columns(corpus, *columns):
    clips, individual = (
        table.drop(columns=list(columns), errors="ignore")
        for table in (corpus.clips, corpus.ratings)
    )
    return Corpus.from_tables(corpus.name, corpus.layout, clips, individual)


def assign_clip_columns(corpus, **columns):
    return Corpus.from_tables(
        corpus.name, corpus.layout, corpus.clips.assign(**columns), corpus.ratings
    )


def contains_note(notes, pattern):
    return any(re.search(pattern, note) for note in notes)


def test_agreement_matches_reference_libraries(corpus, report):
    wide = corpus.ratings.pivot(index="id", columns="rater")
    votes, _ = inter_rater.aggregate_raters(wide["word"].to_numpy(str))
    assert report.kappa == pytest.approx(inter_rater.fleiss_kappa(votes))
    for name in DIMENSIONS:
        assert report.alpha[name] == pytest.approx(krippendorff.alpha(wide[name].to_numpy().T))
    assert report.notes == ()


def test_rater_table_compares_with_other_raters(corpus, report):
    votes = corpus.ratings.pivot(index="id", columns="rater", values="word")
    matches = votes[["bob", "cy"]].eq(votes["ann"], axis=0).mean(axis=None)
    assert report.raters.loc["ann", "word_agreement"] == pytest.approx(matches)
    assert report.raters["arousal_bias"].tolist() == pytest.approx([0.15, -0.075, -0.075], abs=0.01)
    assert report.raters["valence_bias"].abs().max() < 0.01
    assert report.raters["arousal_ccc"].idxmin() == "ann"


def test_anonymous_ratings_count_but_have_no_row(valence_only):
    individual = valence_only.ratings.replace({"rater": {"bob": None}})
    named, partly = ratings(valence_only), ratings(replace(valence_only, ratings=individual))
    assert partly.kappa == named.kappa
    pd.testing.assert_frame_equal(partly.raters, named.raters.drop("bob"))
    assert contains_note(ratings(drop_columns(valence_only, "rater")).notes, "anonymous")


def test_repeated_ratings_by_one_rater_count_once(valence_only):
    individual = valence_only.ratings
    is_ann = individual["rater"] == "ann"
    repeats = [individual[is_ann].assign(valence=individual["valence"] + d) for d in (-0.01, 0.01)]
    repeated = ratings(replace(valence_only, ratings=pd.concat([individual[~is_ann], *repeats])))
    expected = ratings(valence_only)
    assert repeated.alpha["valence"] == pytest.approx(expected.alpha["valence"])
    assert repeated.kappa == pytest.approx(expected.kappa)
    pd.testing.assert_frame_equal(repeated.raters, expected.raters)


def test_no_agreement_is_fraction_of_voted_clips(corpus):
    row = corpus.clips.index
    undecided = assign_clip_columns(
        corpus, word=corpus.clips["word"].where(row >= 50), no_agreement=row < 10
    )
    assert ratings(drop_columns(undecided, *DIMENSIONS)).no_agreement == pytest.approx(10 / 200)


def test_word_table_has_counts_and_means(report):
    assert report.words["share"].to_dict() == {"neutral": 0.5, "angry": 0.25, "happy": 0.25}
    for word, center in CENTERS.items():
        assert report.words.loc[word, list(DIMENSIONS)].tolist() == pytest.approx(center, abs=0.04)
        peak = np.unravel_index(
            report.densities[word].argmax(), (DENSITY_GRID_SIZE, DENSITY_GRID_SIZE)
        )
        assert np.divide(peak, DENSITY_GRID_SIZE) == pytest.approx(center[:2], abs=0.07)


def test_density_matches_sum_of_kernels():
    points = np.random.default_rng(0).normal([0.45, 0.55], [0.12, 0.05], (30, 2))
    centers = (np.arange(DENSITY_GRID_SIZE) + 0.5) / DENSITY_GRID_SIZE
    width = np.maximum(points.std(axis=0) * 30 ** (-1 / 6), 0.04)
    literal = sum(
        np.outer(norm.pdf(centers, arousal, width[0]), norm.pdf(centers, valence, width[1]))
        for arousal, valence in points
    )
    assert np.minimum(estimate_density(points), literal / literal.sum()).sum() > 0.99


def test_density_clips_ratings_to_scale():
    corner = estimate_density(np.array([[1.0, 0.0], [1.125, -0.125]]))
    assert corner.sum() == pytest.approx(1)
    assert corner[-1, 0] == corner.max()


@pytest.mark.parametrize("mapper", MAPPERS)
def test_ceiling_matches_scikit_learn_cross_validation(corpus, report, mapper):
    clips = corpus.clips
    folds = PredefinedSplit(clips["speaker"].str[1].astype(int) % 5)
    points, truth = clips[["arousal", "dominance"]].to_numpy(), clips["word"].to_numpy(str)
    prediction = cross_val_predict(make_mapper(mapper), points, truth, cv=folds)
    row = report.ceiling.scores.set_index(["dimensions", "mapper"]).loc["arousal+dominance", mapper]
    assert row["unweighted_recall"] == pytest.approx(balanced_accuracy_score(truth, prediction))
    assert row["weighted_recall"] == pytest.approx(accuracy_score(truth, prediction))


@pytest.mark.parametrize("dummy", DUMMIES)
def test_dummy_scores_match_mean_of_draws(corpus, report, dummy):
    truth = np.tile(corpus.clips["word"].to_numpy(str), 100)
    points = np.zeros((len(truth), 1))
    guesses = make_mapper(dummy).fit(points, truth).predict(points)
    row = report.ceiling.dummies.set_index("dummy").loc[dummy]
    assert row["unweighted_recall"] == pytest.approx(1 / 3, abs=0.01)
    assert row["weighted_recall"] == pytest.approx(accuracy_score(truth, guesses), abs=0.01)


def test_ranking_matches_mean_gain_over_permutations(report):
    scores = report.ceiling.scores.query("mapper == 'gaussian'").set_index("dimensions")

    def get_recall(names):
        subset = "+".join(name for name in DIMENSIONS if name in names)
        return scores.loc[subset, "unweighted_recall"] if subset else 1 / 3

    ranking = report.ceiling.ranking.set_index("dimension")
    assert list(ranking.index) == ["valence", "arousal", "dominance"]
    for name, row in ranking.iterrows():
        earlier = [order[: order.index(name)] for order in permutations(DIMENSIONS)]
        gains = [get_recall([*before, name]) - get_recall(before) for before in earlier]
        assert row["contribution"] == pytest.approx(np.mean(gains))
        assert row["alone"] == get_recall([name])
        assert row["loss"] == get_recall(DIMENSIONS) - get_recall(set(DIMENSIONS) - {name})


def test_ceiling_scores_test_sets_separately(valence_only):
    clips = valence_only.clips
    split = clips["speaker"].map({"s0": "test1", "s1": "test2"}).fillna("train")
    reversed_in_test2 = clips["valence"].where(split != "test2", 1 - clips["valence"])
    ceiling = ratings(
        assign_clip_columns(valence_only, split=split, valence=reversed_in_test2)
    ).ceiling
    recalls = ceiling.scores.groupby("test")["unweighted_recall"]
    assert ceiling.test_clips == {"test1": 35, "test2": 35}
    assert recalls.min()["test1"] > 0.75
    assert recalls.max()["test2"] < 0.4


def test_ceiling_rejects_split_with_shared_speakers(valence_only):
    leaky = assign_clip_columns(valence_only, split=["train", "test"] * 120)
    assert contains_note(ratings(leaky).notes, "no ceiling.*inflated")
    with pytest.raises(InputError, match="inflated"):
        ratings(leaky, protocol="split")
    assert ratings(leaky, protocol="speakers").ceiling.test_clips == {"all": 240}


def test_ceiling_without_speakers_uses_seeded_clip_folds(valence_only):
    anonymous = drop_columns(valence_only, "speaker")
    first, again, reseeded = (ratings(anonymous, seed=seed).ceiling for seed in (1, 1, 2))
    assert "over clips" in first.protocol
    assert contains_note(first.notes, "not speaker-independent")
    assert first.test_clips == {"all": 240}
    assert first.scores.equals(again.scores)
    assert not first.scores.equals(reseeded.scores)
    with pytest.raises(InputError, match="no speaker labels"):
        ratings(anonymous, protocol="speakers")


def test_ceiling_applies_protocol_words(valence_only):
    clips = valence_only.clips
    acted = assign_clip_columns(
        replace(valence_only, layout="iemocap"),
        word=clips["word"].replace("happy", "excited"),
        session=clips["speaker"],
    )
    assert ratings(acted).ceiling.words == ("angry", "happy", "neutral")
    unmerged = ratings(acted, protocol="iemocap4-unmerged").ceiling
    assert unmerged.test_clips == {"all": 180}
    assert contains_note(unmerged.notes, "lack of rated clips: happy, sad")


def test_ceiling_excludes_other_rare_and_unrated_clips(valence_only):
    clips = valence_only.clips.copy()
    clips.loc[:9, "word"] = "other"
    clips.loc[10:12, "word"] = "bored"
    clips.loc[13:14, "word"] = None
    clips.loc[15, "valence"] = math.nan
    ceiling = ratings(replace(valence_only, clips=clips)).ceiling
    assert ceiling.words == ("angry", "happy", "neutral")
    assert ceiling.test_clips == {"all": 224}
    assert contains_note(ceiling.notes, "under 5 clips")
    assert contains_note(ceiling.notes, "lack a dimension.*: 1 of")


def test_words_argument_is_normalized(corpus):
    report = ratings(drop_columns(corpus, "dominance"), words="Happiness, ang,happy")
    assert report.ceiling.words == ("happy", "angry")
    assert set(report.densities) == {"angry", "happy"}
    assert len(report.words) == 3


def test_single_word_has_density_but_no_ceiling(corpus):
    report = ratings(corpus, words=["angry"])
    assert (list(report.densities), report.ceiling) == (["angry"], None)
    assert contains_note(report.notes, "at least two.*only angry")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": "angry,glum"}, "No clip is labeled glum. Choose from neutral"),
        ({"words": " , "}, "list of words is empty"),
        ({"protocol": "iemocap4"}, "no protocol 'iemocap4'"),
        ({"seed": -1}, "seed must be from 0"),
        ({"scale": "seven"}, "not LOW:HIGH"),
    ],
)
def test_ratings_rejects_invalid_arguments(corpus, options, message):
    with pytest.raises(InputError, match=message):
        ratings(corpus, **options)


def test_mean_ratings_give_ceiling_but_no_agreement(valence_only):
    report = ratings(Corpus.from_tables("means", "manifest", valence_only.clips))
    assert np.isnan([report.kappa, report.no_agreement, *report.alpha.values()]).all()
    assert set(report.ceiling.scores["dimensions"]) == {"valence"}
    assert contains_note(report.notes, "no individual ratings")
    assert contains_note(report.notes, "No clip is rated for arousal, dominance")
    assert contains_note(report.notes, "no densities")


def test_ratings_without_words_give_alpha_only(corpus, report):
    wordless = ratings(drop_columns(corpus, "word"))
    assert wordless.alpha == report.alpha
    assert (wordless.ceiling, wordless.densities, len(wordless.words)) == (None, {}, 0)
    assert contains_note(wordless.notes, "no kappa")
    assert contains_note(wordless.notes, "No clip has a category")


def test_words_without_ratings_give_kappa_only(corpus, report):
    unrated = ratings(drop_columns(corpus, *DIMENSIONS))
    assert (unrated.kappa, unrated.ceiling) == (report.kappa, None)
    assert contains_note(unrated.notes, "no alpha for arousal, valence, dominance")


def test_comparison_finds_shifted_word(corpus):
    clips = corpus.clips
    moved = assign_clip_columns(
        corpus,
        arousal=clips["arousal"] - 0.4 * (clips["word"] == "angry"),
        word=clips["word"].replace("happy", "amused"),
    )
    comparison = ratings(drop_columns(corpus, "dominance"), moved).comparison
    differences = comparison.differences
    assert comparison.corpus.name == "invented (second)"
    assert differences["arousal"].to_dict() == pytest.approx({"neutral": 0, "angry": -0.4})
    assert differences["overlap"].to_dict() == pytest.approx({"neutral": 1, "angry": 0}, abs=0.05)
    assert differences["dominance"].isna().all()


def test_emotale_matches_reference_values(corpora):
    report = ratings(corpora / "emotale")
    assert list(report.alpha.values()) == pytest.approx([0.7191, 0.7207, 0.5840], abs=5e-5)
    assert report.kappa == pytest.approx(0.6518, abs=5e-5)
    assert report.no_agreement == pytest.approx(0.0519, abs=5e-5)
    scores = report.ceiling.scores.set_index(["dimensions", "mapper"])["unweighted_recall"]
    assert scores["arousal+valence+dominance", "gaussian"] == pytest.approx(0.70, abs=0.01)


def test_whiser_matches_raw_label_files(corpora):
    labels = corpora / "whiser" / "Labels"
    detailed = pd.read_csv(labels / "labels_detailed.csv")
    report = ratings(corpora / "whiser", words="sad")
    for name in DIMENSIONS:
        values = detailed["EmoDetail"].str.extract(rf" {name[0].upper()}:(\d)")[0].astype(int)
        raters = detailed["EmoDetail"].str.split(";").str[0]
        means = values.groupby([detailed["FileName"], raters]).mean()
        counts = pd.crosstab(means.index.get_level_values(0), means.to_numpy())
        expected = krippendorff.alpha(value_counts=counts.to_numpy(), value_domain=counts.columns)
        assert report.alpha[name] == pytest.approx(expected)
    codes = pd.read_csv(labels / "labels_consensus.csv")["EmoClass"]
    assert report.no_agreement == pytest.approx((codes == "X").mean())
