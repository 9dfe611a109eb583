import os
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

from affectmap.inference.resume import Journal

_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def test_cluster_rows_equal_local_ones_after_a_worker_is_killed(
    analyze, pack, clips, working_directory, monkeypatch
):
    with LocalCluster(n_workers=2, **_LOOPBACK) as workers, Client(workers) as client:
        killed_worker = psutil.Process(min(client.run(os.getpid).values()))
        pack("shard.tar", {f"{n}.wav": clips[n % 6] for n in range(60)})
        monkeypatch.chdir("audio")  # The workers' directory is another.
        command = (".", "missing.wav", "../shard.tar", "--distribution", "-o")
        analyze(*command, "../local.csv")
        add = Journal.add_row

        def add_and_kill(journal, *row):
            add(journal, *row)
            if len(journal) == 1:
                killed_worker.kill()

        monkeypatch.setattr(Journal, "add_row", add_and_kill)
        analyze(*command, "../cluster.csv", "--cluster", workers.scheduler_address)
        assert not killed_worker.is_running()
    assert Path("../cluster.csv").read_bytes() == Path("../local.csv").read_bytes()
