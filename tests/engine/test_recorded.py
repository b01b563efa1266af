import json
from pathlib import Path

import pytest
from engine_cases import cases, digests

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())


@pytest.mark.parametrize(("name", "case"), list(cases()), ids=[name for name, _ in cases()])
def test_each_task_goes_where_and_when_it_did(name, case):
    assert digests(*case) == RECORDED[name]
