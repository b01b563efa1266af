"""Measure every figure in docs/performance.md again. It takes about an hour and a half.

    python benchmarks/all.py [FOLDER [WORKFLOWS]]

FOLDER holds scenarios on real traces, for the two benchmarks of quality, and WORKFLOWS real workflows.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

SCRIPTS = (
    "simulator adaptive assets homes networks workflows dqn lending lending_quality joint bench"
    " cluster footprint traces interfaces service model_servers live_placement live_lending"
)
HALVES = {"adaptive": "tasks", "assets": "assets", "lending_quality": "emergencies"}

scenarios = sorted(Path(sys.argv[1]).glob("*.toml")) if sys.argv[1:] else []
failed = []
for name in SCRIPTS.split():
    print(f"\n# {name}\n", flush=True)
    given = [
        path for path in scenarios if HALVES.get(name) in tomllib.loads(path.read_text("utf-8"))
    ]
    if name == "workflows" and sys.argv[2:]:
        given = sorted(path for path in Path(sys.argv[2]).iterdir() if "HEFT" not in path.name)
    if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *given]).returncode:
        failed.append(name)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
