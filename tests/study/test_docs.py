"""The manual's snippets run as they are written. Those that install or test are what CI itself does."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from conftest import require
from services import free_port

import fogline
from fogline.scenario.loading import load_scenario

ROOT = Path(__file__).parents[2]
PAGES = {
    page.stem: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FILES = {
    "requests.csv": "created,duration,model,status\n0,1500,a,ok\n1,900,b,failed",
    "alarms.csv": "sensor,time_on,time_off\ngate,0,5",
}


def snippets(language):
    return {
        f"{page}-{number}": code
        for page, text in PAGES.items()
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.S))
    }


@pytest.mark.parametrize("name", snippets("python"))
def test_python(name, capsys):
    code, found = snippets("python")[name], {}
    Path("snippet.py").write_text(code, "utf-8")
    exec(compile(code, str(Path("snippet.py").absolute()), "exec"), found)
    if "print(" in code:
        assert re.search(r"mean.delay|unmet|^\[\d+, ", capsys.readouterr().out)
    else:
        (policy,) = [each for each in found.values() if hasattr(each, "choose")]
        fogline.check_policy(policy)


@pytest.mark.parametrize("name", snippets("toml"))
def test_toml(name):
    document = tomllib.loads(snippets("toml")[name])
    for file, content in FILES.items():
        Path(file).write_text(content)
    if name.startswith(("serving", "live", "model-servers")):
        assert load_scenario(document, live=True).document == document
    elif document.keys() & {"machines", "devices"}:
        assert fogline.compare(document, "random", seeds=1).summary.height
    else:
        assert fogline.compare("city", "adaptive", seeds=1, set=document).summary.height


@pytest.mark.parametrize("name", snippets("sh"))
def test_shell(name):
    require("curl")
    script, port = snippets("sh")[name], free_port()
    script = re.sub(r"pip install \S+ && (pytest.*|fogline demo.*)?", "", script).replace(
        "8470", str(port)
    )
    script = script.replace(
        "-m fogline.study.pretrain", "-c 'from fogline.study.pretrain import main; print(main)'"
    )  # it rewrites the source
    script = re.sub(r"fogline reproduce \w+", r"\g<0> --seeds 1", script)
    if "fogline serve" in script:
        Path("site.toml").write_text(snippets("toml")["serving-0"])
        script = script.replace("serve site.toml", f"serve site.toml --port {port}") + "wait $!"
    Path("mine.py").write_text(snippets("python")["README-0"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [require("bash"), "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"],
        capture_output=True,
        text=True,
        timeout=280,
        env=os.environ | {"PATH": path},
    )
    assert done.returncode == 0 and done.stdout and '"detail"' not in done.stdout, done.stderr


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = ROOT / ("" if page == "README" else "docs") / (path or f"{page}.md")
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
