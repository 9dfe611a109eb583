import random

import pandas as pd
import pytest

from affectmap.corpora import Corpus, read_corpus
from affectmap.corpora.corpus import merge_corpora
from affectmap.errors import InputError
from affectmap.metrics.splits import plan_folds
from tests.corpora import fixtures


def make_corpus(speakers, layout="manifest", **columns):
    clips = pd.DataFrame({"id": range(len(speakers)), "speaker": list(speakers), **columns})
    return Corpus.from_tables("mine", layout, clips)


def get_values(plan, rows, column):
    return set(plan.corpus.clips[column].iloc[rows].dropna())


@pytest.mark.parametrize("seed", range(10))
def test_speaker_folds_test_each_clip_once(seed):
    rng = random.Random(seed)
    speakers = ["a", "b", *rng.choices([*"abcdefgh"[: rng.randint(2, 8)], None], k=40)]
    rng.shuffle(speakers)
    fold_count = rng.randint(2, 6)
    plan = plan_folds(make_corpus(speakers), folds=fold_count)

    names = sorted(set(speakers) - {None})
    known = [row for row, speaker in enumerate(speakers) if speaker]
    assert len(plan.folds) == min(fold_count, len(names))
    assert sorted(row for fold in plan.folds for row in fold.test_indices) == known
    for k, fold in enumerate(plan.folds):
        assert get_values(plan, fold.test_indices, "speaker") == set(names[k::fold_count])
        assert sorted([*fold.train_indices, *fold.dev_indices, *fold.test_indices]) == known
    assert len({fold.test_set for fold in plan.folds}) == 1
    assert (plan.protocol, plan.words, plan.is_official) == ("speakers", None, False)


def test_speaker_folds_exclude_unknown_speakers(caplog):
    plan_folds(make_corpus(["a", "b", None, None]))
    assert "Excluding 2 clips of unknown speakers" in caplog.text


def test_manifest_split_is_used_but_not_official(caplog):
    corpus = make_corpus("abcd", split=["train", "dev", "test", "spare"])
    plan = plan_folds(corpus)
    (fold,) = plan.folds
    assert [
        rows.tolist() for rows in (fold.train_indices, fold.dev_indices, fold.test_indices)
    ] == [[0], [1], [2]]
    assert not plan.is_official
    assert "1 clips whose split is not train, dev or test but spare" in caplog.text
    assert len(plan_folds(corpus, protocol="speakers").folds) == 4


def test_merged_corpora_ignore_partial_split():
    both = merge_corpora([make_corpus("ab", split=["train", "test"]), make_corpus("ab")])
    assert plan_folds(both).protocol == "speakers"


@pytest.mark.parametrize(("protocol", "happy"), [(None, 20), ("iemocap4-unmerged", 10)])
def test_iemocap_uses_session_folds(tmp_path, protocol, happy):
    fixtures.write_iemocap(tmp_path)
    corpus = read_corpus(tmp_path)
    plan = plan_folds(corpus, protocol=protocol)

    assert plan.words == ("angry", "happy", "neutral", "sad")
    assert (plan.corpus.clips["word"] == "happy").sum() == happy
    assert (plan.corpus.ratings["word"] == "excited").any() == (happy == 10)
    assert (corpus.clips["word"] == "happy").sum() == 10
    assert len(plan.folds) == 5
    for session, fold in enumerate(plan.folds, 1):
        assert get_values(plan, fold.test_indices, "speaker") == {
            f"Ses0{session}F",
            f"Ses0{session}M",
        }
        assert len(fold.train_indices) == 56  # Frustration and no agreement too.


def test_msp_podcast_uses_official_partitions(tmp_path):
    fixtures.write_msp_podcast(tmp_path)
    plan = plan_folds(read_corpus(tmp_path))
    assert plan.is_official
    assert plan.words == ("angry", "disgusted", "happy", "neutral", "sad")
    assert [fold.test_set for fold in plan.folds] == ["test1", "test2"]
    for fold in plan.folds:
        sides = [
            get_values(plan, rows, "split")
            for rows in (fold.train_indices, fold.dev_indices, fold.test_indices)
        ]
        assert sides == [{"train"}, {"dev"}, {fold.test_set}]
        assert len(fold.train_indices) == 14


def test_default_protocol_depends_on_layout():
    assert plan_folds(make_corpus("ab", "msp-improv", session=["1", "2"])).protocol == "msp-improv4"
    assert plan_folds(make_corpus("ab", "msp-podcast")).protocol == "speakers"
    assert plan_folds(make_corpus("ab", "audformat", split=["train", "test"])).is_official


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (make_corpus([None, None]), {}, "no speaker labels"),
        (make_corpus([None, None], split=["train", "test"]), {}, "no speaker labels"),
        (make_corpus(["a", "a", None]), {}, "only one speaker"),
        (make_corpus("ab", "iemocap", session=["1", "1"]), {}, "only one session"),
        (make_corpus("ab"), {"folds": 1}, "at least 2 folds"),
        (make_corpus("ab"), {"protocol": "split"}, "no split into train and test"),
        (make_corpus("ab"), {"protocol": "iemocap4"}, "Use one of speakers, split"),
    ],
)
def test_plan_folds_rejects_invalid_input(corpus, options, message):
    with pytest.raises(InputError, match=message):
        plan_folds(corpus, **options)
