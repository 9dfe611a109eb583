"""Time and memory of summarize, select and compare on a million stored rows.

Run as `python -m benchmarks.statistics`. The rows are synthetic, with the columns of `analyze`,
a distinct file each, and 2,000 speakers. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from affectmap.avd.lexicon import DEFAULT_WORDS
from affectmap.avd.results import get_column_types
from affectmap.avd.scale import DIMENSIONS
from benchmarks.inputs import prepare_directory
from benchmarks.process import AFFECTMAP, measure_command

FORMATS = ("parquet", "csv", "jsonl")
COMMANDS = ("summarize", "select", "compare")
SPEAKER_COUNT, BATCH_ROWS = 2_000, 10_000
MAX_SECONDS, MAX_MEGABYTES = 10, 500  # For a million rows, in summarize and select.


def make_rows(first_index: int, random: np.random.Generator) -> pd.DataFrame:
    probabilities = random.dirichlet([0.4] * len(DEFAULT_WORDS), BATCH_ROWS)
    speakers = [f"speaker{index:04}" for index in random.integers(SPEAKER_COUNT, size=BATCH_ROWS)]
    durations = random.uniform(1, 10, BATCH_ROWS)
    cells = {
        "file": [f"/data/{name}/clip{i:08}.wav" for i, name in enumerate(speakers, first_index)],
        "start": 0.0,
        "end": durations,
        "word": np.array(DEFAULT_WORDS)[probabilities.argmax(axis=1)],
        "confidence": probabilities.max(axis=1),
        "status": np.where(probabilities.max(axis=1) < 0.5, "unsure", "ok"),
        "speaker": speakers,
        "text": "The birch canoe slid on the smooth planks.",
        "speech_seconds": 0.8 * durations,
    }
    for word, values in zip(DEFAULT_WORDS, probabilities.T, strict=True):
        cells[f"p_{word}"] = values
    for dimension in DIMENSIONS:
        values = random.uniform(0.15, 0.85, BATCH_ROWS)
        cells |= {dimension: values, f"{dimension}_low": values - 0.1}
        cells[f"{dimension}_high"] = values + 0.1
    return pd.DataFrame(cells).round(4).reindex(columns=list(get_column_types(DEFAULT_WORDS)))


def write_inputs(directory: Path, row_count: int) -> None:
    """Write the same rows as rows.parquet, rows.csv and rows.jsonl."""
    random = np.random.default_rng(0)
    schema = pa.Schema.from_pandas(make_rows(0, random))
    with (
        pq.ParquetWriter(directory / "rows.parquet", schema) as parquet_writer,
        pyarrow.csv.CSVWriter(directory / "rows.csv", schema) as csv_writer,
        (directory / "rows.jsonl").open("w") as json_file,
    ):
        for first_index in range(0, row_count, BATCH_ROWS):
            rows = make_rows(first_index, random)
            for writer in (parquet_writer, csv_writer):
                writer.write_table(pa.Table.from_pandas(rows, schema))
            rows.to_json(json_file, orient="records", lines=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--inputs", type=Path, help="a directory that keeps the input files")
    arguments = parser.parse_args()
    has_missed_target = False
    print("| Command | Input | Seconds | CPU seconds | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = prepare_directory(
            Path(arguments.inputs or temporary_directory, f"rows-{arguments.rows}"),
            partial(write_inputs, row_count=arguments.rows),
        )
        for input_format in arguments.formats:
            path = Path(directory, f"rows.{input_format}")
            for name, options in (
                ("summarize", "--by speaker"),
                ("select", "--word happy --top 1000 --balance speaker"),
                ("select", "--arousal 0.3: --hours 100 --balance speaker --tags --format jsonl"),
                ("compare", "--format json"),
            ):
                if name not in arguments.commands:
                    continue
                inputs = [path, path] if name == "compare" else [path]
                cost = measure_command([*AFFECTMAP, name, *inputs, *options.split()])
                print(
                    f"| `{name} {options}` | {input_format} | {cost.seconds:.1f} "
                    f"| {cost.seconds * cost.cores:.1f} | {cost.megabytes:.0f} |",
                    flush=True,
                )
                is_within_target = cost.seconds <= MAX_SECONDS and cost.megabytes <= MAX_MEGABYTES
                has_missed_target |= name != "compare" and not is_within_target
    sys.exit(int(has_missed_target))


if __name__ == "__main__":
    main()
