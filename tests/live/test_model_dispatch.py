"""What is learned of model servers, and done with it, in made-up time."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_world import Box, World

from fogline.errors import InputError
from fogline.live.servers.apis import Answer, read_request
from fogline.live.servers.capacity import Capacity, effective_sizes

SPEAKING = ["native", "stream", "whole"]


def stream(world, rate, count, shares=(1.0,), seed=0):
    rng = np.random.default_rng(seed)
    times, tokens = (
        world.now + rng.exponential(1 / rate, count).cumsum(),
        rng.lognormal(3.7, 0.6, count),
    )
    models = rng.choice(list("abc")[: len(shares)], count, p=shares).tolist()
    return [
        world.ask(t, m, int(x) + 1, [str(t)]) for t, m, x in zip(times, models, tokens, strict=True)
    ]


def one_person(world, count, is_conversation):
    jobs, said = [], []

    def ask(_=None):
        if len(jobs) < count:
            said[:] = [*said * is_conversation, f"question {len(jobs)}"]
            jobs.append(world.ask(world.now + 1, "a", 30 + 7 * len(jobs) % 40, said, ask))

    ask()
    world.play()
    return Counter(job.machine for job in jobs)


@pytest.mark.parametrize("speaks", SPEAKING)
@pytest.mark.parametrize("is_conversation", [False, True])
@pytest.mark.parametrize("quick", range(3))
def test_one_person_is_served_by_the_quick_box(quick, is_conversation, speaks):
    boxes = [Box(0.08), Box(0.03)]
    boxes.insert(quick, Box(0.01))
    served = one_person(World(boxes, speaks=speaks, declares_slots=False), 20, is_conversation)
    assert served[f"m{quick}"] >= 17 and len(served) == 3


@pytest.mark.parametrize("speaks", SPEAKING)
def test_three_models_find_the_best_pinning(speaks):
    def delay(pins):
        figures = zip((0.048, 0.012, 0.024), (1, 2, 2), pins, strict=True)
        boxes = [Box(token, slots, models=dict.fromkeys(pin, 4e9)) for token, slots, pin in figures]
        stream(world := World(boxes, speaks=speaks), 2.5, 1200, (0.6, 0.3, 0.1), seed=11)
        return np.mean(list(world.play().values()))

    assert delay(["abc"] * 3) < 1.25 * delay("cab") < delay("abc") / 2


@pytest.mark.parametrize("speaks", SPEAKING)
def test_speeds_and_loads_are_measured(speaks):
    world = World([Box(0.01, load=7.0), Box(0.04, load=7.0)], speaks=speaks)
    stream(world, 1.8, 200)
    world.play()
    quick, slow = (
        world.catalogue.describe(m)["models"]["a"]["tokens_per_second"] for m in world.boxes
    )
    assert (quick, slow) == pytest.approx((100, 25), rel=0.1)
    assert world.catalogue.models["a"].load == pytest.approx(7, rel=0.1)


@pytest.mark.parametrize("speaks", SPEAKING)
@pytest.mark.parametrize("slots", [1, 2, 7])
def test_slots_are_found(slots, speaks):
    world = World([Box(0.02, slots)], speaks=speaks, declares_slots=False)
    stream(world, 1.2 * slots, 150 * slots)
    world.play()
    (server,) = world.catalogue.servers.values()
    # Where an answer has no times and comes at once, only some overlaps can be seen.
    assert slots * (0.7 if speaks == "whole" else 1) <= server.slots.proven <= slots


@pytest.mark.parametrize("holds", [1, 2])
def test_how_many_fit_is_found(holds):
    sizes = {"a": 8e9, "b": 4e9, "c": 1e9}
    boxes = [Box(0.01, 4, holds, models=sizes), Box(0.05, 4, 1, models=sizes)]
    stream(world := World(boxes), 0.3, 400, (0.6, 0.4))
    world.play()
    shape = world.dispatch.placer.shape
    assert (shape.memory[0] >= sum(shape.sizes[:2])) == (holds == 2)
    assert set(boxes[0].loaded) == set("ab"[:holds]) and boxes[0].loads < 12


@given(
    st.lists(st.integers(1, 40), min_size=2, max_size=5),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_a_limit_on_bytes_or_on_models_explains_all_that_was_seen(given_sizes, counts, rng):
    sizes, capacity = {str(n): size * 1e8 for n, size in enumerate(given_sizes)}, Capacity()
    limit = rng.randint(1, len(sizes)) if counts else max(sizes.values()) * rng.uniform(1, 2)

    def fits(keys):
        return (len(keys) if counts else sum(map(sizes.get, keys))) <= limit

    seen = [rng.sample(list(sizes), rng.randint(2, len(sizes))) for _ in range(8)]
    for keys in seen:
        (capacity.note_fitted if fits(keys) else capacity.note_failed)(keys)
    cut = effective_sizes(sizes, [(capacity, list(sizes))])
    memory = capacity.memory(list(sizes), cut, None)
    assert [sum(map(cut.get, keys)) <= memory for keys in seen] == list(map(fits, seen))


def test_a_conversation_stays_with_its_prefix_unless_another_machine_is_sooner():
    world = World([Box(0.01, character=1e-4), Box(0.0105, character=1e-4)])
    stream(world, 2, 60)
    world.play()
    talks = [[letter * 20_000] for letter in "xy"]

    def turn(*others):
        for talk in talks:
            talk.append("and then?")
        jobs = [
            world.ask(world.now + 1 + n / 100, "a", 20, list(talk)) for n, talk in enumerate(talks)
        ]
        world.play()
        return [job.machine for job in jobs]

    first = turn()
    talks.reverse()
    assert len(set(first)) == 2 and all(turn() == first[::-1] for _ in range(5))
    # Behind a long answer it is sooner to read the prompt again elsewhere.
    long = world.ask(world.now + 1, "a", 5000, talks[0] + ["tell me everything"])
    later = world.ask(world.now + 8, "a", 20, talks[0] + ["briefly"])
    assert world.play()[later] < 5 and later.machine != long.machine == first[1]


def test_the_small_box_answers_while_the_big_one_boots():
    big = Box(0.01, 4, declared={"wake": ["true"], "sleep": ["true"], "boot": 20})
    world = World([big, Box(0.05)])
    for _ in ("knowing nothing", "knowing both"):
        jobs = [world.ask(world.now + 1 + 4 * n, "a", 40, [str(n)]) for n in range(15)]
        delays = world.play()
        assert [job.machine for job in jobs[:5]] == ["m1"] * 5 and {
            job.machine for job in jobs[8:]
        } == {"m0"}
        assert max(delays[job] for job in jobs) < 6
        member, world.now = next(iter(world.boxes)), world.now + 5000
        member.is_awake = False
        big.loaded.clear()
        world.dispatch.slept(world.now, member)


def test_requests_wait_in_fogline_and_an_urgent_one_goes_first():
    world = World([box := Box(0.01)])
    jobs = [world.ask(world.now, "a", 100) for _ in range(30)]
    urgent = world.ask(world.now + 5.5, "a", 10, is_rushed=True)
    world.at(world.now + 5.6, lambda: waiting.append(len(box.queue)))
    waiting = []
    assert world.play()[urgent] < 1.2 and waiting == [0] and world.delays[jobs[-1]] > 30


@pytest.mark.parametrize(
    "policy", ["round-robin", "warm-first", "earliest-finish", "q-table", "adaptive"]
)
@pytest.mark.parametrize("seed", range(3))
def test_every_request_ends_once_and_leaves_nothing_behind(policy, seed):
    rng = np.random.default_rng(seed)
    boxes = [
        Box(rng.uniform(0.005, 0.05), int(rng.integers(1, 4)), int(rng.integers(1, 4)), 1.0)
        for _ in range(3)
    ]
    world = World(boxes, policy, SPEAKING[seed], declares_slots=False)
    jobs = stream(world, 3, 150, (0.5, 0.3, 0.2), seed)
    assert set(world.play()) == set(jobs)
    fleet = world.dispatch.placer._fleet
    copies = np.asarray(fleet.room.holdings.copies)
    assert not (
        fleet.open or fleet.claimed.any() or copies["users"].any() or copies["wanted"].any()
    )


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["content", "text", "images", "num_ctx", "num_predict"]), inner
        )
    ),
    max_leaves=8,
)
KEYS = [
    "model",
    "messages",
    "prompt",
    "input",
    "tools",
    "options",
    "max_tokens",
    "keep_alive",
    "previous_response_id",
]


@given(
    st.dictionaries(st.sampled_from(KEYS), JSON), st.sampled_from(["/api/chat", "/v1/embeddings"])
)
def test_any_body_is_read_or_refused(body, path):
    try:
        request = read_request(path, json.dumps(body).encode())
    except InputError:
        assert not isinstance(body["model"], str)
    else:
        assert request.size >= 0 and request.most_tokens > 0


@given(st.integers(1, 200))
def test_an_answer_reads_alike_however_it_is_cut(step):
    text = json.dumps({"response": 'say "eval_count": 999' * 400}) + "\n"
    text += json.dumps(
        {"done": True, "load_duration": 2 * 10**9, "eval_count": 7, "eval_duration": 10**9}
    )
    answer = Answer(0.0, b"")
    for at in range(0, len(text), step):
        answer.feed(text[at : at + step].encode())
    figures = answer.figures(5.0)
    assert (figures.tokens, figures.load, figures.timed, answer.is_whole) == (7, 2, 1, True)


@pytest.mark.parametrize("others", [[], [0.08]])
def test_the_quick_box_follows_somebody_who_changes_models(others):
    world = World([quick := Box(0.01), *map(Box, others)])
    jobs = [world.ask(world.now + 20 * n, "a" if n < 40 else "b", 50) for n in range(60)]
    delays = world.play()
    assert quick.loads <= 4 and max(delays[job] for job in jobs[40 + 2 + 7 * len(others) :]) < 1
