import io
import json
import tarfile

import numpy as np
import pandas as pd
import pytest
import soundfile

from affectmap import InputError
from affectmap.statistics import selection as selection_module
from affectmap.statistics import source
from affectmap.statistics.selection import select
from affectmap.statistics.summary import summarize


@pytest.fixture(autouse=True)
def _use_small_batches(monkeypatch):
    monkeypatch.setattr(source, "_FRAME_BATCH_ROWS", 70)
    monkeypatch.setattr(selection_module, "_CHUNK_ROWS", 25)


def select_files(rows, **options):
    return select(rows, **options).to_dataframe()["file"].tolist()


def test_word_ranks_by_confidence_without_unsure(rows):
    happy = rows[rows["word"] == "happy"].sort_values("confidence", ascending=False, kind="stable")
    selection = select(rows, word="Happy", top=30)
    expected = happy[happy["status"] == "ok"]
    assert selection.to_dataframe()["file"].tolist() == expected["file"][:30].tolist()
    assert selection.unsure_excluded_count == len(happy) - len(expected) > 0
    assert select_files(rows, word="happy", include_unsure=True) == happy["file"].tolist()


def test_ranges_keep_input_order(rows):
    expected = rows.query("arousal >= 0.5 and 0.3 <= valence <= 0.6")["file"].tolist()
    assert select_files(rows, arousal=(0.5, None), valence=(0.3, 0.6)) == expected


def test_sort_by_ascending(rows):
    expected = rows.nsmallest(5, "valence")["file"].tolist()
    assert select_files(rows, sort_by="valence", ascending=True, top=5) == expected


def test_limit_without_ranking_samples_by_seed(rows):
    assert (
        select_files(rows, top=9) == select_files(rows, top=9) != select_files(rows, top=9, seed=1)
    )


def test_balance_takes_best_rows_of_each_speaker(rows):
    ranked = rows.sort_values("arousal", ascending=False)
    expected = set(ranked.groupby("speaker").head(4)["file"])
    assert set(select_files(rows, sort_by="arousal", top=24, balance="speaker")) == expected


def test_balance_with_small_group(rows):
    rows = rows[(rows["speaker"] != "s0") | (rows.index < 12)]
    counts = select(rows, top=52, balance="speaker").to_dataframe()["speaker"].value_counts()
    assert sorted(counts) == [2, 10, 10, 10, 10, 10]
    assert len(select(rows, balance="speaker")) == 12


def test_hours_balances_duration(rows):
    rows.loc[rows["speaker"] == "s0", "end"] = 20.0
    selection = select(rows, hours=360 / 3600, balance="speaker")
    assert selection.duration_seconds == 360
    assert selection.to_dataframe().groupby("speaker")["end"].sum().tolist() == [60] * 6


def test_tags_use_fixed_bins(rows):
    row = rows[:1].assign(word="sad", arousal=0.39, valence=0.5, dominance=None)
    tagged = select(row, tags=True).to_dataframe().iloc[0]
    assert (tagged["arousal_bin"], tagged["style"]) == ("low", "sad, low arousal, medium valence")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"word": "happy,bored"}, "no row can be 'bored'"),
        ({"arousal": (3, 5)}, "within 0 to 1"),
        ({"arousal": 0.5}, "must be a pair"),
        ({"arousal": (0.99, None)}, "None of the 240 rows"),
        ({"top": 0}, "positive integer"),
        ({"hours": 1e-5}, "less than the first row"),
        ({"sort_by": "pitch"}, "Cannot sort"),
        ({"balance": "sex"}, "no column 'sex'"),
    ],
)
def test_select_rejects_invalid_request(rows, options, message):
    with pytest.raises(InputError, match=message):
        select(rows, **options)


def test_jsonl_manifest_has_nemo_fields(rows, invoke, tmp_path):
    rows = rows.assign(start=1.5, duration=99, offset=7, take=3)
    rows.to_parquet(path := tmp_path / "rows.parquet")
    invoke(
        "select", path, "--arousal", "0.5:", "--top", 40, "-o", output := tmp_path / "picked.json"
    )
    entries = list(map(json.loads, output.read_text().splitlines()))
    expected = {"offset": 1.5, "duration": 3.5, "text": "", "take": 3}
    assert len(entries) == 40 and all(entry.items() >= expected.items() for entry in entries)
    assert {entry["audio_filepath"] for entry in entries} < set(rows["file"])
    assert summarize(output, "speaker").overall.at[0, "clip_count"] == 40


def test_edited_manifest_is_not_overwritten(rows, tmp_path):
    selection, output = select(rows, top=3), tmp_path / "picked.csv"
    selection.write(output)
    selection.write(output)
    output.write_text(output.read_text().replace("s", "z"))
    with pytest.raises(InputError, match="overwrite"):
        selection.write(output)


def test_audio_root_locates_relative_paths(rows, tmp_path, caplog):
    (tmp_path / "clip.wav").touch()
    row = rows[:1].assign(file="clip.wav")
    assert select_files(row, audio_root=tmp_path) == [str(tmp_path / "clip.wav")]
    assert select_files(row) == ["clip.wav"] and "was not found" in caplog.text


def test_manifest_is_analyzed_from_another_directory(analyzer, speech, tmp_path, monkeypatch):
    (tmp_path / "corpus").mkdir()
    soundfile.write(tmp_path / "corpus" / "clip.wav", speech[:32_013], 16_000)
    (tmp_path / "corpus" / "list.csv").write_text("file,start,end\nclip.wav,,\nclip.wav,0.5,1.9\n")
    monkeypatch.chdir(tmp_path)
    expected = analyzer.analyze("corpus/list.csv").to_dataframe()
    expected.to_csv("rows.csv", index=False)
    monkeypatch.chdir(tmp_path.parent)
    for name in ("picked.csv", "picked.jsonl"):
        select(tmp_path / "rows.csv").write(output := tmp_path / "elsewhere" / name)
        actual, columns = analyzer.analyze(output).to_dataframe(), ["start", "end", "arousal"]
        pd.testing.assert_frame_equal(actual[columns], expected[columns], atol=1e-3)


def write_shard(path, ids, clips):
    """Write the clips as tar members, or in Parquet as files or as arrays."""
    contents = []
    for clip in clips:
        soundfile.write(file := io.BytesIO(), clip, 16_000, "FLOAT", format="WAV")
        contents.append(file.getvalue())
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as tar:
            for clip_id, content in zip(ids, contents, strict=True):
                member = tarfile.TarInfo(f"../{clip_id}.wav")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        return
    audio = [{"bytes": content, "path": None} for content in contents]
    if path.stem == "arrays":
        audio = [{"array": clip.tolist(), "sampling_rate": 16_000} for clip in clips]
    pd.DataFrame({"id": ids, "audio": audio}).to_parquet(path)


@pytest.mark.parametrize("name", ["shard.tar", "files.parquet", "arrays.parquet"])
def test_manifest_points_to_clips_extracted_from_shard(analyzer, speech, tmp_path, name):
    clips = [speech[:24_000], speech[:20_000], speech[:28_000]]
    write_shard(tmp_path / name, [7, 8, 9], clips)
    analyzer.analyze_to_file(tmp_path / name, rows_path := tmp_path / "rows.csv")
    select(rows_path, sort_by="duration", top=2).write(output := tmp_path / "picked.csv")
    files = pd.read_csv(output)["file"]
    assert set(files) == set(map(str, (tmp_path / "picked_audio").iterdir()))
    for file, expected in zip(files, [clips[2], clips[0]], strict=True):
        np.testing.assert_allclose(soundfile.read(file)[0], expected, atol=1e-7)


def test_manifest_lists_a_repeated_shard_id_without_a_path(rows, speech, tmp_path, caplog):
    write_shard(shard := tmp_path / "files.parquet", [7, 7], [speech[:100], speech[:200]])
    select(rows[:1].assign(file=str(shard), id=7)).write(output := tmp_path / "picked.csv")
    assert pd.read_csv(output)["file"].tolist() == [str(shard)]
    assert "listed by id" in caplog.text
