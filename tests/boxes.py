"""Model servers for tests and benchmarks: made-up ones that can fail, and real ones with a tiny model."""

import asyncio
import json
import socket
import subprocess
import threading
import urllib.request
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import gguf
import numpy as np
from aiohttp import web
from lab import until
from services import free_port, on_loopback

from fogline.live.demo.boxes import Box, serving


class Mock:
    """A `Box` on a thread of its own. `fault` may be "frozen", a status, or a function of the request."""

    def __init__(self, token=0.001, models=("a", "b"), load=0.05, **figures):
        self.box, self.fault, self.seen = Box(token, models, load=load, **figures), None, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(),), daemon=True)
        self._thread.start()

    @property
    def prompts(self):
        """The bodies that had one."""
        bodies = (json.loads(body) for method, _, _, body in self.seen if body)
        return [body for body in bodies if body.get("messages") or body.get("prompt")]

    def close(self):
        self._stop.set()
        self._thread.join()

    async def _run(self):
        @web.middleware
        async def faulty(request, handler):
            self.seen.append((request.method, request.path, request.headers, await request.read()))
            while self.fault == "frozen":
                await asyncio.sleep(0.02)
            fault = self.fault(request) if callable(self.fault) else self.fault
            if asyncio.iscoroutine(fault):
                fault = await fault
            if isinstance(fault, int):
                return web.json_response({"error": "made up"}, status=fault)
            return await handler(request) if fault is None else fault

        app = self.box.app()
        app.middlewares.append(faulty)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(serving(app, self._listener))
            await asyncio.to_thread(self._stop.wait)


def write_tiny_model(path, seed=0):
    """A Llama of one layer with random weights, which says syllables and never stops by itself."""
    rng, width, inner, kind = np.random.default_rng(seed), 64, 128, gguf.TokenType
    words = [f"▁{first}{second}" for first in "bdfglmnt" for second in "aeiou"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *words]
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(2048)
    file.add_embedding_length(width)
    file.add_block_count(1)
    file.add_feed_forward_length(inner)
    file.add_head_count(2)
    file.add_head_count_kv(2)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_rope_dimension_count(width // 2)
    file.add_file_type(0)
    file.add_tokenizer_model("llama")
    file.add_token_list(tokens)
    file.add_token_scores([0.0] * len(tokens))
    file.add_token_types(
        [kind.UNKNOWN, *[kind.CONTROL] * 2, *[kind.BYTE] * 256, *[kind.NORMAL] * len(words)]
    )
    file.add_chat_template("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    shapes = dict.fromkeys(("token_embd", "output"), (len(tokens), width))
    shapes |= {f"blk.0.attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    shapes |= {
        "blk.0.ffn_gate": (inner, width),
        "blk.0.ffn_up": (inner, width),
        "blk.0.ffn_down": (width, inner),
    }
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    weights["token_embd"][:, 0] = 10
    weights["output"][:, 0] = np.where(np.arange(len(tokens)) < len(tokens) - len(words), -5, 5)
    weights |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(width))
    for name, values in weights.items():
        file.add_tensor(f"{name}.weight", values.astype(np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


class Real:
    """A real server's process, on loopback."""

    def __init__(self, line, health, env=None):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.env = {name: value.format(port=port) for name, value in (env or {}).items()}
        words, quiet = (str(word).format(port=port) for word in line), subprocess.DEVNULL
        self.process = on_loopback(*words, env=self.env, stdout=quiet, stderr=quiet)

        def answers():
            with suppress(OSError), urllib.request.urlopen(self.url + health, timeout=5):
                return True

        until(answers, 60)

    @classmethod
    def ollama(cls, program, folder, names):
        """It holds one model at a time."""
        env = {
            "OLLAMA_HOST": "127.0.0.1:{port}",
            "OLLAMA_MAX_LOADED_MODELS": "1",
            "OLLAMA_NO_CLOUD": "1",
        }
        Path(folder).mkdir()
        server = cls([program, "serve"], "/", env | {"HOME": str(folder)})
        for seed, name in enumerate(names):
            write_tiny_model(model := Path(folder, f"{seed}.gguf"), seed)
            (recipe := Path(folder, "Modelfile")).write_text(f"FROM {model}")
            quiet = subprocess.DEVNULL
            assert not on_loopback(
                program, "create", name, "-f", recipe, env=server.env, stderr=quiet
            ).wait()
        return server

    @classmethod
    def llama_cpp(cls, program, model, name, key):
        options = [
            "--alias",
            name,
            "--api-key",
            key,
            "--embeddings",
            "--pooling",
            "mean",
            "--parallel",
            3,
        ]
        return cls(
            [
                program,
                "-m",
                model,
                "--host",
                "127.0.0.1",
                "--port",
                "{port}",
                "--threads",
                1,
                *options,
            ],
            "/health",
        )

    def close(self):
        self.process.terminate()
        self.process.wait()
