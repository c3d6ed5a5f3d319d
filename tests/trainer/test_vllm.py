"""The trainer and vLLM. KEEPWORTH_TEST_VLLM names a real one's command, which takes minutes on a CPU."""

import os
import subprocess
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

import keepworth
from keepworth.calls.releases import ListReleases
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.settings import load_settings
from keepworth.trainer.runs import demo
from keepworth.trainer.runs.commands import train_policy
from keepworth.trainer.runs.workspace import Store
from tests.support.kafka import as_environment, eventually, kafka  # noqa: F401
from tests.support.model_servers import vllm_server
from tests.support.processes import KEEPWORTH, serving

SERVER = "--enable-lora --max-lora-rank 8 --max-loras 2 --logprobs-mode processed_logprobs"
BANKS, REQUEST = 130, "Does the hammock come with a warranty?"
WATCH = {
    "policy_steps": 20,
    "llm_reply_tokens": 64,
    "llm_timeout_s": 1800,
    "train_questions": 0,
    "watch_outcomes": BANKS,
    "watch_guideline_s": 1e12,  # A model this small is no critic.
    "canary_share": 0.5,
}


def test_the_sampler_cannot_be_the_server_that_users_are_on(tmp_path):
    urls = {"llm_url": "http://localhost:8000/v1", "policy_sampler_url": "http://127.0.0.1:8000"}
    with pytest.raises(InvalidError, match="second vLLM"):
        train_policy(Store(load_settings(data=tmp_path, policy_model="any", **urls)), print)


@pytest.mark.timeout(3600)
@pytest.mark.skipif(not os.environ.get("KEEPWORTH_TEST_VLLM"), reason="set KEEPWORTH_TEST_VLLM to run it")
def test_watch_takes_a_log_on_kafka_to_a_canary_that_vllm_serves(kafka, tmp_path):  # noqa: F811
    events = list(demo.log(list(demo.customers(0))[:BANKS], 0))
    with ExitStack() as stack:
        server, settings = stack.enter_context(vllm_server(*SERVER.split())), kafka | {"data": tmp_path}
        with (
            serving(tmp_path, env=as_environment(settings)),  # The default writer writes the log.
            keepworth.connect(tmp_path, flush_timeout_s=900) as kw,
            keepworth.Producer(kafka["kafka"], kafka_prefix=kafka["kafka_prefix"]) as producer,
        ):
            for kind in ("turn", "retrieval", "outcome"):  # Nothing orders one topic against another.
                producer.send(some := [event for event in events if event["type"] == kind])
                eventually(lambda k=kind, sent=some: getattr(kw.status(), f"{k}s") == len(sent), kind, 900)
            kw.flush()

        settings |= server.settings | demo.SETTINGS | WATCH
        if find_spec("vllm"):  # trl samples from vLLM only if it can import it.
            sampler = vllm_server(*SERVER.split(), env={"VLLM_SERVER_DEV_MODE": "1"})
            settings["policy_sampler_url"] = stack.enter_context(sampler).url
        stack.enter_context(serving(tmp_path, env=as_environment(settings)))
        kw = stack.enter_context(keepworth.connect(tmp_path, flush_timeout_s=900))
        command, environment = [*KEEPWORTH, "train", "watch"], os.environ | as_environment(settings)
        watch = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(watch.terminate)
        assert "Watching" in watch.stdout.readline()
        print(said := watch.stdout.readline())
        assert "The gate passed" in said and "now serves 50%" in watch.stdout.readline()

        found = kw.call(ListReleases())
        print(found.releases[0].release.verdict, found.releases[0].release.scores)
        names = (f"new-{number}" for number in range(99))
        bank = next(name for name in names if found.serving.release_for(bank_key("default", name)) != "base")
        kw.bank(bank).add([{"role": "user", "content": text} for text in (REQUEST, "Tell me a joke.")])
        kw.flush()
        assert {e["release"] for e in kw.export(bank) if e["type"] == "evolved"} == {found.serving.canary}
        assert [memory.text for memory in kw.bank(bank).memories()] == [REQUEST]
