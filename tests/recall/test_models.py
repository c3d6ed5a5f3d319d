"""The embedder and the reranker."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import keepworth
from keepworth.schemas.errors import InvalidError, UnavailableError
from keepworth.schemas.settings import load_settings
from keepworth.streams.models import embedder as embedders
from keepworth.streams.models.onnx import OnnxModel
from tests.support.embedding import server
from tests.support.processes import run_cli
from tests.support.talk import SMALL_TALK, told, turn


@pytest.fixture
def counting_model(tmp_path):
    """A folder with a model whose one logit is five for each time that it reads the word `sky`."""
    folder = tmp_path / "model"
    (folder / "onnx").mkdir(parents=True)
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "sky": 5}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    graph = """<ir_version: 8, opset_import: ["": 11]> count (int64[b, t] input_ids) => (float[b, 1] logits) {
        ids = Cast<to=1>(input_ids)
        logits = ReduceSum<axes=[1]>(ids)
    }"""
    onnx.save(onnx.parser.parse_model(graph), folder / "onnx" / "model.onnx")
    return str(folder)


def test_a_vector_does_not_depend_on_its_batch():
    model = OnnxModel(load_settings().embedder)
    texts = [*SMALL_TALK, "word " * 400]
    assert np.array_equal(model.run(texts), np.concatenate([model.run([text]) for text in texts]))


def test_batches_come_back_in_the_order_given(counting_model):
    counts = [3, 90, 1, 200, 40, 7] * 4
    logits = OnnxModel(counting_model).run(["sky " * count for count in counts])
    assert logits[:, 0].tolist() == [5 * count for count in counts]


def test_a_text_is_embedded_once_and_the_cache_is_bounded(monkeypatch):
    computed = []

    def compute(texts):
        computed.extend(texts)
        return np.array([[len(text), 1] for text in texts], dtype=np.float32)

    monkeypatch.setattr(embedders, "CACHED_VECTORS", 2)
    embedder = embedders.CachingEmbedder("test", compute)
    vectors = embedder.embed(["a", "bb", "a"])
    for texts in (["a"], ["c" * 50_000], ["a", "bb"]):
        embedder.embed(texts)
    assert computed == ["a", "bb", "c" * embedders.EMBEDDED_CHARS, "bb"]
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1) and np.array_equal(vectors[0], vectors[2])


def test_a_cached_model_needs_no_network():
    embedders.open_embedder(load_settings()).embed(["Download it if need be."])
    code = "from keepworth.streams.models.embedder import *\n"
    code += "print(open_embedder(RecallSettings()).embed(['hi']).shape)"
    with server(lambda _: (404, {})) as (url, seen):
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"HF_ENDPOINT": url}, capture_output=True
        )
    assert (done.stdout.strip(), seen) == (b"(1, 384)", [])


def test_a_failed_download_is_one_clear_sentence(tmp_path):
    with server(lambda _: (404, {})) as (url, _):
        hub = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hub")}
        done = run_cli(
            "ingest", "-", "--data", tmp_path / "memory", env=hub, input=json.dumps(turn("Hi", time=None))
        )
    assert (
        done.returncode == 1 and "could not be downloaded" in done.stderr and "Traceback" not in done.stderr
    )


def test_a_cache_that_cannot_be_written_is_named_and_the_network_is_not_blamed(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder under a file.
    hub = {"HF_HUB_CACHE": str(tmp_path / "file" / "hub"), "HF_HUB_OFFLINE": "1"}
    done = run_cli("remember", "a", "Keeps newts.", "--data", tmp_path / "memory", env=hub)
    assert done.returncode == 1 and f"{tmp_path}/file/hub" in done.stderr and "network" not in done.stderr


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InvalidError, match="cannot be loaded"):
        embedders.open_embedder(load_settings(embedder=str(tmp_path))).embed(["hi"])


def test_recall_through_an_embedding_server(tmp_path):
    def answer(body):
        vectors = [[1, 0] if "hive" in text or "apiary" in text else [0, 2] for text in body["input"]]
        return 200, {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)][::-1]}

    with server(answer) as (url, seen):
        settings = {"embedder_url": f"{url}/v1", "embedder": "tiny", "embedder_api_key": "secret"}
        with keepworth.connect(tmp_path / "memory", **settings) as kw:
            assert "hive" in told(kw, turn("Is the hive heavy?")).recall("apiary").hits[0].text
    assert {(path, headers["Authorization"]) for path, headers in seen} == {
        ("/v1/embeddings", "Bearer secret")
    }


@pytest.mark.parametrize("reply", [(503, {}), (400, {}), (500, {}), (200, {"data": []}), (200, "hello")])
def test_a_failing_embedding_server_is_an_outage(reply):
    with server(lambda _: reply) as (url, _), pytest.raises(UnavailableError, match="embedder_url"):
        embedders.open_embedder(load_settings(embedder_url=url)).embed(["hi"])


def limited(status, texts=1000, chars=10_000, banned="\0"):
    """A server with limits, whose vector for a text tells how much of it arrived."""

    def answer(body):
        given = body["input"]
        if len(given) > texts or any(len(text) > chars or banned in text for text in given):
            return status, {"error": {"message": "refused"}}
        return 200, {"data": [{"index": at, "embedding": [len(text), 1]} for at, text in enumerate(given)]}

    return answer


def arrived(url, texts):
    vectors = embedders.open_embedder(load_settings(embedder_url=url)).embed(texts)
    return [round(length / one) for length, one in vectors]


@pytest.mark.parametrize("status", [400, 413, 422, 500])
def test_a_request_with_too_many_texts_is_split_and_the_limit_is_kept(status):
    with server(limited(status, texts=10)) as (url, seen):
        assert arrived(url, ["x" * size for size in range(1, 201)]) == list(range(1, 201))
    assert len(seen) <= 200 / 8 + 3


@pytest.mark.parametrize("status", [400, 500])
def test_a_text_that_is_refused_is_shortened_and_no_other(status):
    texts = ["a" * 100, "b" * 1600, "c" * 300, "banned " * 20, *("d" * size for size in range(1, 61))]
    with server(limited(status, chars=512, banned="banned")) as (url, seen):
        assert arrived(url, texts) == [100, 400, 300, 1, *range(1, 61)]
    assert len(seen) < 30  # The second 32 still go in one request.


def test_a_passing_fault_shortens_nothing():
    faults = iter([(500, {})])
    with server(lambda body: next(faults, None) or limited(500)(body)) as (url, _):
        assert arrived(url, ["x" * 900]) == [900]


def test_a_reranker_reorders_and_is_explained(tmp_path, counting_model):
    with keepworth.connect(tmp_path / "memory", reranker=counting_model) as kw:
        best = told(kw, turn("sky " * 9)).recall("the capital of Peru").hits[0]
    assert best.text.startswith("sky") and best.signals["reranker"] > 0
