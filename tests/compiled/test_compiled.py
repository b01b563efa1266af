import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fogline
from fogline.compiled import agenda, histogram
from fogline.compiled.chance import Chance, below
from fogline.compiled.structs import Floats, Struct


@given(
    st.lists(
        st.tuples(st.sampled_from("aamcp"), st.floats(0, 100), st.integers(0, 99)), max_size=80
    )
)
def test_the_agenda_agrees_with_a_dictionary(steps):
    events, times = agenda.new_agenda(80), {}
    for action, time, which in steps:
        if action == "a" or not times:
            event = agenda.reserve(events, which)
            assert event not in times
        else:
            event = agenda.next_event(events) if action == "p" else list(times)[which % len(times)]
        if action in "am" or not times:
            times[event] = time
            agenda.schedule(events, event, time)
        else:
            del times[event]
            agenda.cancel(events, event)
        assert agenda.next_time(events) == min(times.values(), default=np.inf)
        assert not times or times[agenda.next_event(events)] == min(times.values())


@numba.njit
def add_all(counts, values):
    for value in values:
        histogram.add(counts, value)


@given(st.lists(st.floats(0, 1e19) | st.sampled_from([0.0, 1.0, 1.001]), min_size=1))
def test_quantiles_are_exact(values):
    counts, shares = histogram.new_histogram(len(values)), [0, 0.5, 0.95, 0.99, 1]
    add_all(counts, np.array(values))
    assert histogram.quantiles(counts, shares) == pytest.approx(
        np.quantile(values, shares), rel=1e-12
    )


def test_quantiles_past_the_limit_are_close_and_take_little_memory():
    values = np.random.default_rng(0).lognormal(0, 3, 100_001)
    counts, shares = histogram.new_histogram(histogram.EXACT_UP_TO + 1), np.linspace(0, 1, 101)
    add_all(counts, values)
    assert histogram.quantiles(counts, shares) == pytest.approx(
        np.quantile(values, shares), rel=0.002
    )
    assert len(counts.values) < 10_000


@numba.njit
def pairs(chance):
    counts = np.zeros((6, 6))
    for _ in range(360_000):
        counts[below(chance, 6), below(chance, 6)] += 1
    return counts


def test_draws_are_even_and_independent():
    assert ((pairs(Chance(counter=0)) - 10_000) ** 2 / 10_000).sum() < 67  # χ² at 35 degrees, 99.9%


class Box(Struct):
    total: float = 0.0
    is_open: bool = True
    values: Floats


def test_python_and_compiled_code_share_a_struct():
    @numba.njit
    def close(box):
        box.total, box.is_open = box.total + box.values.sum(), not box.is_open
        box.values[0] = -1

    box = Box(values=np.ones(3))
    close(box)
    box.values = np.full(5, 2.0)
    close(box)
    assert (box.total, box.is_open, box.values[0]) == (13, True, -1)
    with pytest.raises(TypeError):
        box.values = np.ones(3, np.int64)


def test_an_edit_to_a_helper_in_another_file_gets_past_the_cache():
    shutil.copytree(
        Path(fogline.__file__).parent, "fogline", ignore=shutil.ignore_patterns("__pycache__")
    )
    Path("fogline/caller.py").write_text(
        "from fogline.compiled.functions import kernel\n"
        "from fogline.callee import answer\n"
        "@kernel\ndef ask():\n    return answer()\n"
    )
    script = "from fogline.caller import ask; print(ask(), len(ask.stats.cache_hits))"
    for value, cached in ((1, 0), (1, 1), (22, 0)):
        source = f"from fogline.compiled.functions import helper\n@helper\ndef answer():\n    return {value}\n"
        Path("fogline/callee.py").write_text(source)
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True)
        assert printed.split() == [str(value), str(cached)]
