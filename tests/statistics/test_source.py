import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from affectmap import InputError, compare, select
from affectmap.statistics import stored_rows
from affectmap.statistics.summary import summarize

WRITERS = {
    "plain.csv": lambda rows, path: rows.to_csv(path, index=False),
    "european.csv": lambda rows, path: rows.to_csv(path, index=False, sep=";", decimal=","),
    "upper.tsv": lambda rows, path: rows.rename(columns=str.upper).to_csv(path, sep="\t"),
    "r.csv": lambda rows, path: rows.to_csv(path, index=False, na_rep="NA"),
    "titled.xlsx": lambda rows, path: rows.to_excel(path, index=False, startrow=2),
    "rows.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
}


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(stored_rows, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(stored_rows, "_PARQUET_BATCH_ROWS", 50)


def assert_same_summary(actual_rows, expected_rows, by="speaker"):
    actual, expected = (summarize(rows, by).groups for rows in (actual_rows, expected_rows))
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("name", WRITERS)
def test_stored_format_equals_dataframe(rows, tmp_path, name):
    WRITERS[name](rows, tmp_path / name)
    assert_same_summary(tmp_path / name, rows)


def test_irregular_row_mid_file_loses_no_row(rows, tmp_path):
    rows["text"] = "two\nlines"
    top, bottom = rows[:200].to_csv(index=False), rows[200:].to_csv(index=False)
    (path := tmp_path / "joined.csv").write_text(top + "\n" + "," * 16 + "\n" + bottom)
    assert_same_summary(path, rows)


def test_json_column_may_change_type(rows, tmp_path):
    rows["take"] = [1] * 200 + ["b"] * 40
    WRITERS["rows.jsonl"](rows, path := tmp_path / "rows.jsonl")
    assert summarize(path, "take").groups["clip_count"].tolist() == [200, 40]


def test_directory_of_outputs_is_read_whole(rows, tmp_path):
    rows[:100].assign(Text="x", text="y").to_parquet(tmp_path / "0.parquet")
    rows[100:].to_csv(tmp_path / "1.csv", index=False)
    assert_same_summary(tmp_path, rows)


@pytest.mark.parametrize(
    ("column", "value"), [("arousal", 5123), ("arousal", "high"), ("status", "good")]
)
def test_invalid_cell_names_its_row(rows, tmp_path, column, value):
    rows = rows.astype({column: object})
    rows.loc[200, column] = value
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=rf"rows.csv, row 202: {column} is"):
        summarize(path)


@pytest.mark.parametrize("name", ["plain.csv", "rows.jsonl", "rows.parquet"])
def test_truncated_file_is_rejected(rows, tmp_path, name):
    WRITERS[name](rows, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=name):
        summarize(path)


def test_missing_path_is_rejected(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        summarize(tmp_path / "scores.csv")


def test_parquet_metadata_names_model(rows, tmp_path):
    table = pa.Table.from_pandas(rows).replace_schema_metadata({"affectmap.model": "studio"})
    pq.write_table(table, tmp_path / "rows.parquet")
    assert "Model: studio." in str(summarize(tmp_path / "rows.parquet"))


def test_audio_equals_its_results(analyzer, speech, tmp_path):
    soundfile.write(tmp_path / "clip.wav", speech[:24_000], 16_000)
    (tmp_path / "broken.wav").write_text("not audio")
    summary = summarize(tmp_path, "stem", model=analyzer)
    results = analyzer.analyze(tmp_path)
    for rows in (results, iter(results), results.to_dataframe()):
        pd.testing.assert_frame_equal(summarize(rows, "stem").groups, summary.groups)
    assert summary.groups["error_count"].tolist() == [1, 0]
    assert (summary.source.failure_count, summary.source.models) == (1, [analyzer.model.name])


@pytest.mark.parametrize("is_in_metadata", [False, True])
def test_rows_of_several_models_need_grouping_by_model(rows, tmp_path, is_in_metadata):
    for model_id, part in (("m1", rows[:100]), ("m2", rows[100:])):
        table = pa.Table.from_pandas(part if is_in_metadata else part.assign(model_id=model_id))
        metadata = {"affectmap.model_id": model_id} if is_in_metadata else {}
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / f"{model_id}.parquet")
    for function in (summarize, select, lambda mixed: compare(rows, mixed)):
        with pytest.raises(InputError, match="models m1 and m2"):
            function(tmp_path)
    groups = summarize(tmp_path, "model_id").groups
    assert groups[["model_id", "clip_count"]].to_numpy().tolist() == [["m1", 100], ["m2", 140]]
