import csv
import io
import json
import os
import random
import tracemalloc
from itertools import count, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from affectmap import InputError
from affectmap.inference.clip_sources import find_inputs
from affectmap.inference.clips import read_clips
from affectmap.inputs import paths


def _samples(clip):
    return soundfile.read(io.BytesIO(clip), dtype="float32")[0]


def _write_parquet(path, clips, **options):
    rows = [
        {"audio": {"bytes": clip, "path": f"{n}.wav"}, "start": n / 7, "hash": b"\xff"}
        for n, clip in enumerate(clips)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, **options)


@pytest.mark.parametrize("name", ["shard.tar", "shard.tar.gz"])
def test_tar_results_equal_those_of_files(analyzer, clips, expected, pack, working_directory, name):
    members = {"._junk.wav": b"x"}
    for n, clip in enumerate(clips):
        members[f"a/{n}.json"] = json.dumps({"speaker": "ann", "word": "x", "id": n}).encode()
        members |= {f"a/{n}.wav": clip, f"a/{n}.txt": b"hello\n", f"a/{n}.jpg": b"\xff"}
    pack(name, members)
    results = analyzer.analyze(name)
    assert [result.arousal for result in results] == expected
    assert (results[1].file, results[1].speaker) == (name, "ann")
    assert results[1].columns == {
        "id": "a/1",
        "member": "a/1.wav",
        "input_word": "x",
        "input_id": 1,
        "txt": "hello",
    }
    assert list(results.to_dataframe()["id"]) == [f"a/{n}" for n in range(6)]


@pytest.mark.parametrize("name", ["shard.tar", "shard.tar.gz"])
def test_truncated_tar_gets_an_error_row(clips, pack, working_directory, name):
    pack(name, {f"{n}.wav": clip for n, clip in enumerate(clips)})
    whole = (working_directory / name).read_bytes()
    member = 512 + -(-len(clips[0]) // 512) * 512
    cuts = random.Random(0).sample(range(len(whole.rstrip(b"\0")) - 8), 20)
    for cut in [0, member, 2 * member + 9, *cuts]:
        (working_directory / name).write_bytes(whole[:cut])
        *good, last = read_clips([name])
        assert "the shard is damaged" in last.prediction.message
        assert [clip.recording.content for clip in good] == clips[: len(good)]


@pytest.mark.parametrize("filling", [b"\0", b"x"])
def test_corrupt_tar_header_gets_an_error_row(clips, pack, working_directory, filling):
    pack("shard.tar", {f"{n}.wav": clip for n, clip in enumerate(clips)})
    whole = bytearray((working_directory / "shard.tar").read_bytes())
    at = whole.index(b"2.wav\0")
    whole[at : at + 512] = filling * 512
    (working_directory / "shard.tar").write_bytes(whole)
    *good, last = read_clips(["shard.tar"])
    assert len(good) == 2
    assert "after 1.wav" in last.prediction.message


def test_parquet_with_bytes_or_samples(analyzer, clips, expected, working_directory):
    _write_parquet("bytes.parquet", clips, row_group_size=4)
    rows = [{"audio": {"array": _samples(clip), "sampling_rate": 16_000}} for clip in clips]
    pq.write_table(pa.Table.from_pylist(rows), "arrays.parquet")
    results = analyzer.analyze(["bytes.parquet", "arrays.parquet"])
    assert [result.arousal for result in results] == expected * 2
    assert results[1].columns == {"id": "1.wav", "input_start": 1 / 7}
    assert results[7].id == "1"


def test_corrupt_parquet_fails_only_its_row_group(clips, working_directory):
    _write_parquet("s.parquet", clips, row_group_size=2, write_page_checksum=True)
    whole = bytearray((working_directory / "s.parquet").read_bytes())
    (working_directory / "cut.parquet").write_bytes(whole[:-99])
    whole[len(whole) // 2] ^= 0xFF
    (working_directory / "s.parquet").write_bytes(whole)
    found = list(read_clips(["s.parquet", "cut.parquet"]))
    assert [clip.recording.content for clip in found] == [*clips[:2], None, *clips[4:], None]
    assert found[2].prediction.message.startswith("row 3: the file is corrupt up to row 4")
    assert "truncated" in found[-1].prediction.message


def test_manifest_times_select_segments(analyzer, speech, working_directory):
    soundfile.write("audio/long.wav", speech, 16_000, "FLOAT")
    part = analyzer.analyze(speech[16_000:40_000], sample_rate=16_000)[0]
    line = {"audio_filepath": "long.wav", "offset": 1, "duration": 1.5, "text": "hi", "Lang": "en"}
    (working_directory / "audio/nemo.json").write_text(json.dumps(line))
    (working_directory / "list.csv").write_text(
        "File;Start;End;text;Lang\naudio\\long.wav;1;2,5;hi;en\n"
    )
    for result in analyzer.analyze(["audio/nemo.json", "list.csv"]):
        assert (result.start, result.end, result.arousal) == (1, 2.5, part.arousal)
        assert (result.text, result.columns["Lang"]) == ("hi", "en")


def test_invalid_manifest_row_affects_no_other(analyzer, expected, working_directory):
    lines = [
        '{"audio_filepath": "audio/0.wav", "duration": 0.9}',
        '{"audio_filepath": "audio/1.wav", "offset": "soon"}',
        '{"audio_filepath": "audio/1.wav", "offset": -1}',
        '{"audio_filepath": "missing.wav"}',
        '{"audio_filepath": 5}',
        "[]",
        '{"audio_filepath": "audio/1.wav", "snr": NaN}',
        '{"audio_filepath": "aud',
    ]
    (working_directory / "m.jsonl").write_text("\n".join(lines))
    (working_directory / "m.csv").write_text(
        'file,a\naudio/0.wav,1,2\naudio/2.wav,1\n"audio/3.wav,1\n'
    )
    results = analyzer.analyze(["m.jsonl", "m.csv"])
    values = [expected[0], *[None] * 5, expected[1], None, None, expected[2], None]
    assert [result.arousal for result in results] == values
    assert all(result.status == "error" for result in results if result.arousal is None)
    assert results[1].message.startswith("row 2: offset is 'soon'")


def test_corrupted_archives_raise_nothing_but_input_errors(clips, pack, working_directory):
    short = [clip[:300] for clip in clips]
    _write_parquet("a.parquet", short, row_group_size=2)
    pack("a.tar", {"0.wav": short[0], "0.json": b'{"a": 1}', "1.wav": short[1]})
    (working_directory / "a.csv").write_text("file,start,end\n" + "audio/0.wav,0,1\n" * 3)
    (working_directory / "a.jsonl").write_text(
        '{"audio_filepath": "audio/0.wav", "offset": 0.5}\n' * 3
    )
    chance = random.Random(1)
    for name in ("a.parquet", "a.tar", "a.csv", "a.jsonl"):
        whole = (working_directory / name).read_bytes()
        for _ in range(150):
            damaged = bytearray(whole)
            damaged[chance.randrange(min(len(whole), 3000))] = chance.randrange(256)
            (working_directory / name).write_bytes(damaged)
            try:
                assert list(read_clips([name]))
            except InputError as error:
                assert name in str(error)


def test_manifest_without_audio_is_rejected(analyzer, working_directory):
    (working_directory / "m.jsonl").write_text('{"text": "hi"}')
    with pytest.raises(InputError, match="names no audio"):
        analyzer.analyze("m.jsonl")


def test_speaker_column_selects_the_baseline(analyzer, working_directory):
    (working_directory / "calm.csv").write_text("speaker,file\nann,audio/1.wav\nbo,audio/5.wav\n")
    (working_directory / "m.csv").write_text("file,speaker\naudio/0.wav,bo\naudio/0.wav,ann\n")
    alone = [analyzer.analyze("audio/0.wav", baseline=f"audio/{n}.wav")[0] for n in (5, 1)]
    results = analyzer.analyze("m.csv", baseline="calm.csv")
    assert [one.arousal for one in results] == [one.arousal for one in alone]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_columns_are_carried_whole(analyze, read, working_directory, form):
    lines = [
        {"file": "audio/0.wav", "arousal": 5, "snr": -0.123456789, "mixed": 1},
        {"file": "audio/1.wav", "late": [1, 2], "mixed": "=SUM(A1)", "input_arousal": 7},
    ]
    (working_directory / "m.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert analyze("m.jsonl", "-o", f"out.{form}")[0] == 0
    first, second = read(f"out.{form}")
    assert float(first["arousal"]) < 1
    assert (float(first["input_arousal"]), float(second["input_input_arousal"])) == (5, 7)
    assert float(first["snr"]) == -0.123456789
    assert str(second["late"]) == "[1, 2]"
    assert second["mixed"] == ("'=SUM(A1)" if form == "csv" else "=SUM(A1)")
    if form != "parquet":
        assert (
            analyze("m.jsonl", "--format", form)[1]
            == (working_directory / f"out.{form}").read_text()
        )


def test_analyze_reads_paths_from_standard_input(analyze, expected, working_directory):
    status, text = analyze("-", input="audio/3.wav\r\n\naudio/1.wav")
    values = [float(row["arousal"]) for row in csv.DictReader(io.StringIO(text))]
    assert (status, values) == (0, [round(expected[n], 4) for n in (3, 1)])


def test_find_inputs_finds_shards_but_no_tables(analyze, clips, pack, working_directory):
    pack("audio/s.tar", {"0.wav": clips[0]})
    _write_parquet("audio/s.parquet", clips[:1])
    pq.write_table(pa.table({"hash": [b"x"]}), "audio/other.parquet")
    for form in ("csv", "jsonl", "parquet"):
        analyze("audio/0.wav", "-o", f"audio/out.{form}")
    names = [os.path.basename(path) for path in find_inputs(["audio"])]
    assert names == [*(f"{n}.wav" for n in range(6)), "s.parquet", "s.tar"]


def test_find_inputs_sorts_a_large_directory_on_disk(tmp_path, monkeypatch):
    names = ["b.wav", "a/z.wav", "a.wav", "a-b.wav", "é.wav", "Z.wav", "語.wav"]
    (tmp_path / "a").mkdir()
    for name in names:
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    monkeypatch.setattr(paths, "_MAX_NAMES_IN_MEMORY", 2)
    assert list(paths.find_audio([tmp_path])) == list(
        map(str, sorted(map(tmp_path.joinpath, names)))
    )


def test_reading_a_manifest_takes_constant_memory(working_directory):
    def peak(rows):
        (working_directory / "m.csv").write_text(
            "file\n" + "".join(f"{n}.wav\n" for n in range(rows))
        )
        tracemalloc.start()
        assert sum(1 for _ in read_clips(["m.csv"])) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(3_000) < peak(300) + 50_000


def test_analyze_each_reads_an_infinite_source_lazily(analyzer, clips, expected, working_directory):
    buffer = np.zeros(16_000, np.float32)

    def source():
        yield "bytes", clips[0]
        yield "path", "audio/1.wav"
        yield "hugging face", {"bytes": clips[2], "path": None}
        yield "broken", b"no audio"
        for number in count():
            buffer[:] = _samples(clips[number % 6])
            yield number, buffer, 16_000

    results = analyzer.analyze_each(source())
    first = list(islice(results, 7))
    results.close()
    assert [one.id for one in first] == ["bytes", "path", "hugging face", "broken", 0, 1, 2]
    assert [one.arousal for one in first] == [*expected[:3], None, *expected[:3]]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_standard_output_keeps_the_columns_of_listed_manifests(analyze, working_directory, form):
    (working_directory / "m.csv").write_text("file,site\naudio/2.wav,Oslo\n")
    _, text = analyze("-", "--format", form, input="audio/1.wav\nm.csv\n")
    rows = (
        csv.DictReader(io.StringIO(text)) if form == "csv" else map(json.loads, text.splitlines())
    )
    assert [row.get("site") or None for row in rows] == [None, "Oslo"]


def test_standard_output_keeps_the_columns_that_follow_audio_in_memory(
    analyzer, clips, working_directory, capfd
):
    (working_directory / "m.csv").write_text("file,site\naudio/2.wav,Oslo\n")
    analyzer.analyze_to_file(iter([clips[0], ("b", "m.csv")]), None, output_format="csv")
    rows = csv.DictReader(io.StringIO(capfd.readouterr().out))
    assert [(row["id"], row["site"]) for row in rows] == [("", ""), ("b", "Oslo")]
