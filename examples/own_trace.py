"""Your own trace: say which columns are which, and what machines you have."""

from pathlib import Path

import fogline

scenario = {
    "machines": [
        {"name": "server", "slots": 2, "speed": 2, "bandwidth": "100 Mbit/s", "boot": "20 s"},
        {"name": "mini-pc", "count": 3, "slots": 2, "bandwidth": "20 Mbit/s", "boot": "5 s"},
    ],
    "tasks": {
        "file": Path(__file__).with_name("requests.csv"),
        "columns": {"arrival": "created", "runtime": "took_ms", "kind": "model"},
        "units": {"runtime": "ms"},
        "exclude": {"status": ["failed"]},
        "size": "2 MB",
    },
}

result = fogline.compare(scenario, ["adaptive", "earliest-finish", "least-allocated"])
print(result)
print(*result.placement.verdicts(), sep="\n")
result.write_report("fogline-report.html")
