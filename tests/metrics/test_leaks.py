import numpy as np
import pandas as pd
import pytest

from affectmap.corpora import Corpus
from affectmap.errors import InputError
from affectmap.metrics.splits import check_leaks, find_overlapping_segments, plan_folds


def make_plan(speakers, layout="manifest", protocol=None):
    clips = {"id": list("wxyz"), "speaker": speakers, "split": ["train", "dev", "test1", "test2"]}
    return plan_folds(Corpus.from_tables("mine", layout, pd.DataFrame(clips)), protocol=protocol)


@pytest.mark.parametrize(
    ("speakers", "digests"),
    [("abcd", None), ("abcd", list("1234")), ("abcd", [""] * 4), ("aacc", list("1122"))],
)
def test_check_leaks_allows_duplicates_within_one_side(speakers, digests):
    assert check_leaks(make_plan(list(speakers)), digests) == []


@pytest.mark.parametrize(
    ("speakers", "digests", "message"),
    [
        ("abad", None, "In test1, 1 of 1 test clips are by speakers .*: a"),
        ("abcb", None, "In test2, 1 of 1 test clips are by speakers .*: b"),
        ("abcd", list("1214"), "In test1, 1 of 1 test clips have identical audio .*: y = w"),
    ],
)
def test_check_leaks_raises_unless_split_is_official(speakers, digests, message):
    with pytest.raises(InputError, match=message) as caught:
        check_leaks(make_plan(list(speakers)), digests)
    (sentence,) = check_leaks(make_plan(list(speakers), "msp-podcast"), digests)
    assert sentence in str(caught.value)


def test_check_leaks_finds_duplicate_audio_across_speakers():
    with pytest.raises(InputError, match="w = z"):
        check_leaks(make_plan(list("abcd"), "msp-podcast", "speakers"), list("1231"))


def test_check_leaks_notes_unknown_speakers():
    first, second = check_leaks(make_plan([None, "b", None, "d"]))
    assert "unknown for 1 of the training and development clips and 1 of the test" in first
    assert "and 0 of the test" in second


def test_check_leaks_rejects_wrong_digest_count():
    with pytest.raises(ValueError, match="3 digests do not match 4 clips"):
        check_leaks(make_plan(list("abcd")), list("123"))


@pytest.mark.parametrize(
    ("train", "test", "is_leak"),
    [
        (("a.wav", 0, 5, None), ("a.wav", 4, 9, None), True),
        (("a.wav", None, None, None), ("./a.wav", 4, 9, None), True),
        (("a.wav", 0, 5, 1), ("a.wav", 1, 2, None), True),
        (("a.wav", 0, 5, 1), ("a.wav", 1, 2, 2), False),
        (("a.wav", 0, 5.001, None), ("a.wav", 5, 9, None), False),
        (("a.wav", 0, 5, None), ("b.wav", 0, 5, None), False),
        ((None, 0, 5, None), (None, 0, 5, None), False),
    ],
)
def test_check_leaks_rejects_overlapping_segments(train, test, is_leak):
    clips = pd.DataFrame([train, test], columns=["audio", "start", "end", "channel"])
    plan = plan_folds(
        Corpus.from_tables("mine", "manifest", clips.assign(id=["x", "y"], speaker=["a", "b"]))
    )
    if is_leak:
        with pytest.raises(InputError, match=r"In fold 2, 1 of 1 test clips overlap .* file: y"):
            check_leaks(plan)
    else:
        assert check_leaks(plan) == []


@pytest.mark.parametrize("seed", range(3))
def test_find_overlapping_segments_matches_pairwise_comparison(seed):
    rng = np.random.default_rng(seed)
    segments = pd.DataFrame(
        {"audio": rng.choice(list("abc"), 80), "start": rng.integers(0, 60, 80)}
    )
    segments["end"] = segments["start"] + rng.choice([1, 2, 3, 20], 80)
    segments["channel"] = rng.choice([np.nan, 1, 2], 80)
    clips, others = segments[:60], segments[60:]
    expected = [
        any(
            clip.audio == other.audio
            and clip.channel + other.channel != 3
            and min(clip.end, other.end) > max(clip.start, other.start)
            for other in others.itertuples()
        )
        for clip in clips.itertuples()
    ]
    assert 0 < sum(expected) < 60
    assert find_overlapping_segments(clips, others).tolist() == expected
