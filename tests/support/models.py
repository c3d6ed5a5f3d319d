"""OpenAI-compatible servers for tests: a scripted one for faults and exact logic, and real ones."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Fault:
    """An HTTP error in place of a reply."""

    status: int
    message: str = "scripted fault"
    headers: dict = field(default_factory=dict)


@dataclass
class CutOff:
    """A reply that ran into the token limit."""

    text: str


@dataclass
class Body:
    """The whole body of a 200."""

    json: dict


class Request(dict):
    """A chat request's body, with the policy's prompt read back."""

    @property
    def text(self):
        return "\n".join(message["content"] for message in self["messages"])

    @property
    def turns(self):
        return {int(n): text for n, text in re.findall(r"^\[(\d+)\] .*?: (.*)$", self.text, re.M)}

    @property
    def guesses(self):
        guessed = re.search(r"^A classifier.*?(\{.*)$", self.text, re.M)
        return json.loads(guessed[1]) if guessed else {}

    @property
    def asked(self):
        guesses = self.guesses
        return {n: text for n, text in self.turns.items() if str(n) in guesses}

    @property
    def memories(self):
        lines = re.findall(r"^(\d+)\. (.*) \(\d{4}-.*\)$", self["messages"][-1]["content"], re.M)
        return {int(n): text for n, text in lines}


def keep_every_turn(request):
    return keeping(request, request.asked)


def keeping(request, texts):
    """The reply that writes these texts, by their turns' numbers, and skips the other turns."""
    return {str(n): [{"section": "facts", "text": texts[n]}] if n in texts else "skip" for n in request.asked}


class ScriptedModel(ThreadingHTTPServer):
    """`script(request)` returns text, JSON as a dict, None, a `CutOff`, `Body` or `Fault`. It may be swapped.

    As vLLM, it loads adapters into `adapters` and answers 404 for a model that it does not have.
    """

    request_queue_size = 256

    def __init__(self, script, vllm, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script, self.vllm = script, vllm
        self.requests, self.adapters = [], {}
        self.url, self.model = f"http://127.0.0.1:{self.server_port}/v1", "scripted"

    @property
    def settings(self):
        return {"llm_url": self.url, "llm_model": self.model}

    def chat(self, request):
        if self.vllm and request["model"] not in (self.model, *self.adapters):
            return Fault(404, "The model does not exist.")
        if not self.vllm and "cache_salt" in request:
            return Fault(400, "Unrecognized request argument supplied: cache_salt")
        self.requests.append(request)
        return self.script(request)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner = "vllm" if self.server.vllm else "tests"
        self._send(200, {"data": [{"id": self.server.model, "owned_by": owner}]})

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        request.headers, request.path = self.headers, self.path
        if self.path == "/v1/load_lora_adapter" and self.server.vllm:
            self.server.adapters[request["lora_name"]] = request["lora_path"]
            return self._send(200, "Success")
        known = self.path.partition("?")[0] in ("/v1/chat/completions", "/v1/embeddings")
        reply = self.server.chat(request) if known else Fault(404)
        if isinstance(reply, Body):
            return self._send(200, reply.json)
        if isinstance(reply, Fault):
            return self._send(reply.status, {"error": {"message": reply.message}}, reply.headers)
        text, finish = (reply.text, "length") if isinstance(reply, CutOff) else (reply, "stop")
        text = json.dumps(text) if isinstance(text, dict) else text
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
        usage = {"prompt_tokens": len(request.text) // 4, "completion_tokens": len(text or "") // 4}
        return self._send(200, {"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage})

    def _send(self, status, body, headers=None):
        content = json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            plain = {"Content-Type": "application/json", "Content-Length": len(content)}
            for name, value in (plain | (headers or {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def scripted_model(script=keep_every_turn, vllm=False, port=0):
    with ScriptedModel(script, vllm, port) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
