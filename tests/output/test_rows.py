import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from affectmap.output.rows import write_frame


def test_write_frame_round_trips_several_batches_with_metadata(tmp_path):
    frame = pd.DataFrame({"count": np.arange(4500), "value": [0.25, np.nan] * 2250})
    write_frame(frame, "parquet", tmp_path / "rows", {"affectmap.model": "studio"})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "rows"), frame)
    assert pq.read_schema(tmp_path / "rows").metadata[b"affectmap.model"] == b"studio"
