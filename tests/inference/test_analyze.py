import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from affectmap import InputError, Status
from affectmap.audio.augment import add_noise
from tests.audio.recordings import CONTAINERS, encode

RATE = 16_000


def point(result):
    return np.array([result.arousal, result.valence, result.dominance])


@pytest.fixture(scope="module")
def plain(analyzer, speech):
    [result] = analyzer.analyze(speech, sample_rate=RATE)
    return result


def test_analyze_result_is_consistent(plain, speech):
    assert list(plain.probabilities) == ["angry", "happy", "neutral", "sad"]
    assert sum(plain.probabilities.values()) == pytest.approx(1)
    assert plain.confidence == plain.probabilities[plain.word] == max(plain.probabilities.values())
    assert (plain.start, plain.end) == (0, len(speech) / RATE)
    for name, (low, high) in plain.intervals.items():
        assert 0 <= low < getattr(plain, name) < high <= 1


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.stack([x, x]),
        lambda x: np.stack([0 * x, x], axis=1),
        lambda x: x * 10 ** (-24 / 20),
        lambda x: np.rint(x * 10 ** (-24 / 20) * 2**15).astype(np.int16),
        lambda x: np.rint(x * 2**15).astype(np.int64).tolist(),
        lambda x: np.pad(x, 3 * RATE),
        lambda x: add_noise(np.pad(x, 3 * RATE + 77), np.random.default_rng(0), 50),
        lambda x: x / 2 + 0.2,
    ],
)
def test_analyze_is_invariant_to_signal_format(analyzer, speech, plain, change):
    [result] = analyzer.analyze(change(speech), sample_rate=RATE)
    assert point(result) == pytest.approx(point(plain), abs=0.05)


def test_analyze_is_invariant_to_container(emotale_analyzer, speech, tmp_path):
    [plain] = emotale_analyzer.analyze(speech, sample_rate=RATE)
    (directory := tmp_path / "größe 声 [1]").mkdir()
    paths = sorted(str(encode(directory / name, speech)) for name in CONTAINERS)
    results = emotale_analyzer.analyze(directory)
    assert [result.file for result in results] == paths
    for result in results:
        assert point(result) == pytest.approx(point(plain), abs=0.05), result.file


def test_analyze_is_invariant_to_batching(analyzer, rated_manifest):
    paths = sorted(rated_manifest.parent.glob("*.wav"))[:12]
    alone = [analyzer.analyze(path)[0] for path in paths]
    assert list(analyzer.analyze(paths[::-1])) == alone[::-1]
    assert list(analyzer.analyze(pd.Series(map(str, paths)))) == alone


def test_analyze_gives_no_word_without_speech(analyzer, speech):
    fan = np.random.default_rng(0).standard_normal(3 * RATE).cumsum() / 1000
    results = analyzer.analyze(
        [np.zeros(RATE), fan, speech[8000:8160], speech[:0]], sample_rate=RATE
    )
    assert [result.status for result in results] == ["no_speech"] * 2 + ["too_short"] * 2
    empty = results.to_dataframe().filter(regex="arousal|valence|dominance|word|confidence|^p_")
    assert empty.isna().all(axis=None)


def test_analyze_isolates_a_corrupt_file(analyzer, speech, plain, tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF" + bytes(100))
    soundfile.write(tmp_path / "b.wav", speech, RATE)
    broken, good, absent = analyzer.analyze([tmp_path / "*.wav", tmp_path / "c.wav"])
    assert (broken.status, absent.status) == (Status.ERROR, Status.ERROR)
    assert "header" in broken.message
    assert good.probabilities == plain.probabilities


def test_analyze_averages_long_audio_by_speech_time(emotale_analyzer, speech):
    slow, pause = soxr.resample(speech, RATE, 1.25 * RATE), np.zeros(3 * RATE, np.float32)
    recording = np.concatenate([speech, pause] * 2 + [slow, pause] * 6)
    quick, calm, whole = map(
        point, emotale_analyzer.analyze([speech, slow, recording], sample_rate=RATE)
    )
    assert np.abs(quick - calm).max() > 0.08
    assert whole == pytest.approx(np.average([quick, calm], 0, [2, 6 * 1.25]), abs=0.02)


def test_analyze_reads_a_long_file_in_bounded_memory(analyzer, speech, tmp_path):
    with soundfile.SoundFile(tmp_path / "long.flac", "w", RATE, 1) as file:
        for _ in range(60):
            file.write(np.zeros(60 * RATE, np.int16))
        file.write(speech)
    tracemalloc.start()
    [result] = analyzer.analyze(tmp_path / "long.flac")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.word
    assert peak < 3600 * RATE * 4 / 4


def test_analyze_dimensions_do_not_depend_on_words(analyzer, speech, plain, tmp_path):
    a, v, d = point(plain)
    (tmp_path / "w.csv").write_text(f"word,arousal,valence,dominance\nhere,{a},{v},{d}\nfar,0,1,0")
    [own] = analyzer.analyze(speech, sample_rate=RATE, lexicon=tmp_path / "w.csv")
    [mixed] = analyzer.analyze(
        speech, sample_rate=RATE, lexicon=tmp_path / "w.csv", words=["far", "Happiness"]
    )
    assert (own.word, list(own.probabilities)) == ("here", ["here", "far"])
    assert list(mixed.probabilities) == ["far", "happy"]
    assert point(own).tolist() == point(mixed).tolist() == point(plain).tolist()


def test_unsure_result_has_a_word_and_a_reason(emotale_analyzer, speech, tmp_path):
    (tmp_path / "far.csv").write_text("word,arousal,valence,dominance\nfar,0,1,1\n")
    [far] = emotale_analyzer.analyze(speech, sample_rate=RATE, lexicon=tmp_path / "far.csv")
    [split] = emotale_analyzer.analyze(speech, sample_rate=RATE, lexicon="norms")
    [unfamiliar] = emotale_analyzer.analyze(speech, sample_rate=2 * RATE)
    for result, cause in (
        (far, "fits none"),
        (split, "confidence of 0.50"),
        (unfamiliar, "unlike"),
    ):
        assert result.status == Status.UNSURE
        assert result.word
        assert cause in result.message


def test_analyze_warns_of_an_uncovered_word(emotale_analyzer, speech, caplog):
    emotale_analyzer.analyze(speech, sample_rate=RATE)
    assert not caplog.text
    emotale_analyzer.analyze(speech, sample_rate=RATE, words="angry,fearful")
    assert "hardly covers fearful" in caplog.text


def test_find_uncovered_words_accepts_200_clips_at_any_share(emotale_analyzer):
    model, words = emotale_analyzer.model, emotale_analyzer.words("fearful")
    share = model.calibration.compute_coverage(model.grid, words["fearful"])
    assert 0 < share < 0.03
    for near, uncovered in ((190, ["fearful"]), (210, [])):
        corpus = replace(model.provenance.training_sets[0], clip_count=round(near / share))
        larger = replace(model, provenance=replace(model.provenance, training_sets=(corpus,)))
        assert larger.find_uncovered_words(words) == uncovered


def test_analyze_requires_the_rate_of_an_array(analyzer, speech):
    with pytest.raises(InputError, match="sample_rate"):
        analyzer.analyze(speech)
