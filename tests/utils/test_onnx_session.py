import os
import subprocess
import sys


def test_analyze_writes_nothing_in_the_home_directory(analyzer, tmp_path):
    analyzer.model.encoder.load()
    # The runtime also turns its telemetry off if it finds variables such as CI, so few are passed.
    inherited = ("PATH", "PYTHONPATH", "SYSTEMROOT", "AFFECTMAP_CACHE")
    environment = {name: os.environ[name] for name in inherited if name in os.environ}
    environment |= {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    command = [sys.executable, "-m", "affectmap", "analyze", "--example"]
    subprocess.run(command, env=environment, capture_output=True, check=True)
    assert list(tmp_path.iterdir()) == []
