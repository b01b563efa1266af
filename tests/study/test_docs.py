"""The manual's Python runs as it is written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SNIPPETS = {
    f"{page.stem}-{number}": code
    for page in sorted(ROOT.glob("docs/*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    if "print(" in code
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_prints_results(name, capsys):
    Path("snippet.py").write_text(SNIPPETS[name], "utf-8")
    exec(compile(SNIPPETS[name], str(Path("snippet.py").absolute()), "exec"), {})
    assert re.search("mean.delay|unmet", capsys.readouterr().out)
