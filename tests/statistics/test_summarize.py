import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from affectmap import InputError, summarize


def test_summarize_matches_weighted_numpy(rows):
    groups = summarize(rows, "speaker").groups.set_index("speaker")
    assert list(groups.index) == [f"s{index}" for index in range(6)]
    for speaker, group in rows.groupby("speaker"):
        scored, actual = group.dropna(subset="word"), groups.loc[speaker]
        weights, values = scored["speech_seconds"], scored["valence"]
        percentiles = np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")
        expected = {
            "clip_count": 40,
            "unsure_count": sum(group["status"] == "unsure"),
            "no_speech_count": len(group) - len(scored),
            "speech_seconds": weights.sum(),
            "valence_mean": np.average(values, weights=weights),
            "valence_sd": np.cov(values, aweights=weights, ddof=0) ** 0.5,
            "valence_p5": percentiles[0],
            "valence_p95": percentiles[1],
            "valence_min": values.min(),
            "valence_max": values.max(),
            "share_sad": np.average(scored["word"] == "sad", weights=weights),
        }
        assert actual[list(expected)].to_dict() == pytest.approx(expected)
        assert actual["valence_p5_low"] <= percentiles[0] < actual["valence_p5_high"]


def test_interval_equals_t_interval_of_speaker_means(rows):
    scored = rows.dropna(subset="word").groupby("speaker").head(30).assign(speech_seconds=1)
    expected = stats.ttest_1samp(scored.groupby("speaker")["arousal"].mean(), 0)
    for frame in (scored, pd.concat([scored] * 5)):  # More clips of the same voices add nothing.
        overall = summarize(frame).overall.iloc[0]
        assert overall["interval_unit"] == "speaker"
        actual = overall["arousal_mean_low"], overall["arousal_mean_high"]
        assert actual == pytest.approx(tuple(expected.confidence_interval()))


def test_share_interval_approaches_wilson_for_independent_clips(rows):
    scored = rows.dropna(subset="word").assign(speech_seconds=1, speaker=None)
    overall = summarize(scored).overall.iloc[0]
    expected = proportion_confint(sum(scored["word"] == "sad"), len(scored), method="wilson")
    assert overall["interval_unit"] == "recording"
    assert (overall["share_sad_low"], overall["share_sad_high"]) == pytest.approx(
        expected, abs=1e-3
    )


def test_intervals_cover_population_values_despite_speaker_effects():
    random, shape = np.random.default_rng(0), (1000, 10, 12)  # Groups, speakers, clips.
    arousal = 0.5 + random.normal(0, 0.06, (*shape[:2], 1)) + random.normal(0, 0.08, shape)
    group, speaker, _ = np.indices(shape).reshape(3, -1)
    frame = pd.DataFrame(
        {"group": group, "speaker": speaker, "arousal": arousal.ravel().clip(0, 1)}
    )
    frame["word"] = np.where(frame["arousal"] > 0.55, "angry", "sad")
    frame = frame.assign(status="ok", speech_seconds=random.uniform(1, 5, len(frame)))
    groups, population = summarize(frame, "group").groups, stats.norm(0.5, 0.1)
    expected = {"arousal_mean": 0.5, "arousal_sd": 0.1, "share_angry": population.sf(0.55)}
    expected["arousal_p95"] = population.ppf(0.95)
    coverage = {
        name: np.mean((groups[f"{name}_low"] <= value) & (value <= groups[f"{name}_high"]))
        for name, value in expected.items()
    }
    assert coverage == pytest.approx(dict.fromkeys(expected, 0.95), abs=0.055)


def test_absent_word_has_interval_with_width(rows):
    rows.loc[rows["speaker"] == "s0", "word"] = "happy"
    first = summarize(rows, "speaker").groups.iloc[0]
    assert first["share_sad"] == 0 and 0.05 < first["share_sad_high"] < 0.15


def test_single_recording_uses_time_blocks(rows):
    starts = 5.0 * np.arange(len(rows))
    timeline = rows.assign(file="talk.wav", speaker=None, start=starts, end=starts + 5)
    assert summarize(timeline).overall.at[0, "interval_unit"] == "30 s block"
    short = summarize(timeline.head(5)).overall
    assert short[["interval_unit", "arousal_mean_low"]].isna().all(axis=None)


def test_summarize_counts_wordless_and_unlabeled_groups(rows):
    rows.loc[rows["word"].isna(), "speaker"] = None
    last = summarize(rows, "speaker").groups.iloc[-1]
    assert (last["clip_count"], last["no_speech_count"], last["speech_seconds"]) == (12, 12, 0)
    assert last[["speaker", "arousal_mean", "arousal_p5", "share_sad"]].isna().all()


def test_summarize_by_directory_and_numeric_column(rows):
    groups = summarize(rows.assign(Take=[10, 10, 10, 10, 2] * 48), "directory,take").groups
    assert groups[["directory", "take", "clip_count"]].head(2).to_numpy().tolist() == [
        ["/audio/s0", "2", 8],
        ["/audio/s0", "10", 32],
    ]


def test_missing_speech_seconds_uses_duration_with_note(rows):
    assert not summarize(rows).source.notes
    summary = summarize(rows.drop(columns="speech_seconds"))
    assert summary.overall.at[0, "speech_seconds"] == 228 * 5
    assert "end − start" in str(summary)


def test_summarize_omits_missing_dimension(rows):
    assert "Dominance" not in str(summarize(rows.assign(dominance=None), "speaker"))


def test_summarize_rejects_unusable_input(rows):
    with pytest.raises(InputError, match=r"no column 'sex'.*speaker"):
        summarize(rows, "sex")
    with pytest.raises(InputError, match=r"no row with a word \(12 no_speech\)"):
        summarize(rows[rows["word"].isna()])
    with pytest.raises(InputError, match="words can only apply to audio"):
        summarize(rows, words="bored,sad")


def test_summarize_command_writes_each_format(rows, invoke, tmp_path):
    rows["speaker"] = rows["speaker"].replace({"s0": "<b>" + "x" * 90, "s1": "=1+1"})
    rows.assign(model_id="m123").to_csv(path := tmp_path / "rows.csv", index=False)
    command = ("summarize", path, "--by", "speaker")
    table = pd.read_csv(io.StringIO(invoke(*command)))
    assert table["speaker"][1] == "'=1+1" and table["clip_count"].sum() == 240
    assert json.loads(invoke(*command, "--format", "json"))["overall"]["unsure_count"] == 24
    text = invoke(*command, "--format", "table")
    assert max(map(len, text.splitlines())) <= 80 and "m123" in text
    html = invoke(*command, "--format", "html")
    assert "<b>" not in html and "m123" in html and "<img" in html
    invoke(*command, "-o", tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="is an input"):
        invoke("summarize", tmp_path / "*.csv", "-o", path, "--overwrite")


def test_json_report_refuses_too_many_groups(rows, monkeypatch):
    monkeypatch.setattr("affectmap.statistics.report._MAX_JSON_CELL_COUNT", 1000)
    assert len(json.loads(summarize(rows, "speaker").render("json"))["groups"]) == 6
    with pytest.raises(InputError, match="There are 240 groups"):
        summarize(rows, "file").render("json")
