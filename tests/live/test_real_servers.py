"""The stock clients, through fogline, against a real Ollama and a real llama.cpp."""

from contextlib import ExitStack, closing

import ollama
import openai
import polars as pl
import pytest
from boxes import Real, write_tiny_model
from conftest import require
from lab import until
from services import TOKEN, Service

import fogline

HELLO = [{"role": "user", "content": "a secret greeting"}]
CLIENT = "a-token-for-clients-only"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    programs, folder = (
        [require("ollama"), require("llama-server")],
        tmp_path_factory.mktemp("servers"),
    )
    write_tiny_model(model := folder / "tiny.gguf")
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        first = stack.enter_context(
            closing(Real.ollama(programs[0], folder / "home", ["tiny", "acme/other:q4"]))
        )
        second = stack.enter_context(
            closing(Real.llama_cpp(programs[1], model, "tiny-cpp", "its-key"))
        )
        env = {"FOGLINE_KEY_CPP": "its-key", "FOGLINE_CLIENT_TOKEN": CLIENT}
        started = Service([first.url, f"cpp={second.url}/v1"], token=TOKEN, env=env)
        yield stack.enter_context(closing(started)).wait()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("model", ["tiny", "acme/other:q4", "tiny-cpp"])
def test_openai(service, model):
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key=CLIENT, max_retries=0)
    assert {each.id for each in client.models.list()} == {
        "tiny:latest",
        "acme/other:q4",
        "tiny-cpp",
    }
    assert client.models.retrieve(model).id.startswith(model)
    whole = client.chat.completions.create(model=model, messages=HELLO, max_tokens=5)
    assert len(whole.choices[0].message.content.split()) == whole.usage.completion_tokens == 5
    parts = client.chat.completions.create(model=model, messages=HELLO, max_tokens=7, stream=True)
    assert len("".join(part.choices[0].delta.content or "" for part in parts).split()) == 7
    assert (
        len(
            client.completions.create(model=model, prompt="x", max_tokens=3).choices[0].text.split()
        )
        == 3
    )
    assert len(client.embeddings.create(model=model, input=["x", "y"]).data[1].embedding) == 64
    assert (
        len(
            client.responses.create(model=model, input="x", max_output_tokens=4).output_text.split()
        )
        == 4
    )
    with client.responses.create(
        model=model, input="x", max_output_tokens=4, stream=True
    ) as events:
        assert [event.type for event in events][-1] == "response.completed"
    with pytest.raises(openai.NotFoundError, match='Did you mean "tiny') as refusal:
        client.chat.completions.create(model="tiny-cp", messages=HELLO)
    assert refusal.value.code == "model_not_found"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_ollama(service):
    client = ollama.Client(service.url, headers={"Authorization": f"Bearer {CLIENT}"})
    few = {"num_predict": 6}
    assert {each.model for each in client.list().models} == {"tiny:latest", "acme/other:q4"}
    assert client.show("TINY").modelinfo["llama.embedding_length"] == 64
    assert client.chat("tiny", HELLO, options=few).eval_count == 6
    parts = list(client.generate("acme/other:q4", "x", options=few, stream=True))
    assert len("".join(part.response for part in parts).split()) == 6 and parts[-1].done
    assert len(client.embed("tiny:latest", "x").embeddings[0]) == 64
    until(lambda: [each.model for each in client.ps().models] == ["tiny:latest"])
    assert service.ok("GET", "/api/version")["version"] != "0.0.0"
    for call, status, words in (
        (lambda: client.chat("tiny-cpp", HELLO), 404, "speak only OpenAI"),
        (lambda: client.show("none"), 404, "was not found"),
        (lambda: client.pull("tiny"), 403, "manages one machine"),
        (lambda: client.delete("tiny"), 403, "manages one machine"),
    ):
        with pytest.raises(ollama.ResponseError, match=words) as refusal:
            call()
        assert refusal.value.status_code == status


def test_what_it_finds_out_and_what_it_keeps(service):
    for model in ("tiny", "tiny-cpp"):
        service.ok(
            "POST", "/v1/chat/completions", {"model": model, "messages": HELLO, "max_tokens": 9}
        )
    first, second = service.ok("GET", "/v1/machines").values()
    assert (first["slots"], second["slots"]) == (1, 3)
    assert (
        first["models"]["tiny"]["loaded"] and second["models"]["tiny-cpp"]["tokens_per_second"] > 0
    )
    assert service.metric('fogline_first_token_seconds_count{model="tiny-cpp"}') >= 1
    assert service.stop() == 0
    kept = b"".join(path.read_bytes() for path in service.state.iterdir()) + service.said.encode()
    assert not any(word in kept for word in (b"secret greeting", b"its-key", CLIENT.encode()))
    count = pl.read_csv(service.state / "tasks.csv").filter(outcome="finished").height
    assert (
        fogline.compare(service.state / "fleet.toml", "adaptive", seeds=1).placement.count == count
    )
