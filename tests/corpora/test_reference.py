"""Checks against reference answers and real corpora, where a copy lies beside the repository."""

import json
from pathlib import Path

import pytest

from affectmap.avd.scale import DIMENSIONS, Scale
from affectmap.corpora import read_corpus, read_rated_words, require_audio
from tests.corpora.fixtures import list_cells

SHARED = Path(__file__).parents[3] / "shared"
EXAMPLES = SHARED / "formats/examples"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the data in ../shared")

CATEGORY_CODES = {
    "angry": {"ang", "A", "anger"},
    "happy": {"hap", "H", "happiness"},
    "neutral": {"neu", "N", "neutral"},
    "sad": {"sad", "S", "sadness"},
    "excited": {"exc"},
    "frustrated": {"fru"},
    "surprised": {"U"},
    "other": {"O"},
    None: {"xxx", "X", None},
}


@pytest.mark.parametrize(
    "name",
    [
        *("iemocap", "msp-improv", "audformat-csv", "audformat-parquet"),
        *("msp-podcast-1.8", "msp-podcast-1.11", "msp-podcast-2.0"),
    ],
)
def test_read_corpus_matches_reference_examples(name):
    reference = json.loads((EXAMPLES / "expected.json").read_text())["corpora"][name]
    low, high = reference["scale"]
    corpus = read_corpus(EXAMPLES / name)
    clips = {
        (clip["audio"], *list_cells([clip["start"], clip["end"]])): dict(
            zip(clip, list_cells(clip.values()), strict=True)
        )
        for clip in corpus.clips.to_dict("records")
    }
    assert len(corpus.clips) == len(reference["clips"])
    assert corpus.scale == Scale(low, high)

    for expected in reference["clips"]:
        audio = EXAMPLES / name / expected.get("audio", expected["id"])
        clip = clips[str(audio), expected.get("start"), expected.get("end")]
        assert clip["id"].partition("[")[0] == expected["id"]
        assert (clip["speaker"], clip["split"]) == (expected["speaker"], expected["split"])
        assert expected["category"] in CATEGORY_CODES[clip["word"]]
        assert clip["no_agreement"] == (expected["category"] in {"xxx", "X"})
        for dimension in DIMENSIONS:
            stored = expected.get(f"{dimension}_low_to_high", expected[dimension])
            actual = None if clip[dimension] is None else low + (high - low) * clip[dimension]
            assert actual == pytest.approx(stored, abs=1e-4)

        ratings = corpus.ratings[corpus.ratings["id"] == clip["id"]]
        counts = {
            "n_raters": len(ratings.dropna(subset=list(DIMENSIONS), how="all")) or None,
            "n_dominance_ratings": ratings["dominance"].count(),
            "n_category_raters": ratings["word"].count(),
            "n_distinct_raters": ratings["rater"].nunique(),
            "session": int(clip.get("session", 0)),
        }
        for key in counts.keys() & expected.keys():
            assert counts[key] == expected[key], key


@pytest.mark.parametrize(
    ("name", "clips", "speakers", "words"),
    [("emotale", 675, 15, 5), ("emodb", 339, 10, 4), ("crema-d", 1880, 23, 6)],
)
def test_read_corpus_counts_real_corpora(name, clips, speakers, words):
    corpus = require_audio(read_corpus(SHARED / "corpora" / name))
    assert corpus.layout == name
    assert corpus.clips[["id", "speaker", "word"]].nunique().tolist() == [clips, speakers, words]


def test_read_emotale_reports_no_agreement_share():
    clips = read_corpus(SHARED / "corpora/emotale").clips
    assert clips["no_agreement"].mean() == pytest.approx(0.0519, abs=5e-5)


def test_read_msp_podcast_matches_whiser_consensus():
    corpus = read_corpus(SHARED / "corpora/whiser")
    assert (len(corpus.clips), len(corpus.ratings)) == (5427, 27156)
    means = corpus.ratings.groupby("id")[list(DIMENSIONS)].mean().loc[corpus.clips["id"]]
    assert means.to_numpy() == pytest.approx(corpus.clips[list(DIMENSIONS)].to_numpy(), abs=1e-6)
    assert len(set(corpus.ratings["secondary"].dropna().str.split(",").explode()) - {"other"}) == 16


def test_read_rated_words_reads_glasgow_norms():
    items = read_rated_words(SHARED / "corpora/glasgow_norms.csv", scale=Scale(1, 9)).clips
    assert items["word"].count() == len(items) == 5553
