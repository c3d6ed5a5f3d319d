import numpy as np
import pytest

from keepworth.processors.policy.extractive.classifier import COLUMNS, HEADS, Classifier
from keepworth.streams.models.onnx import OnnxModel
from keepworth.streams.models.writer import ENCODER
from keepworth.trainer.writer.examples import Example, read_examples, read_regrets
from keepworth.trainer.writer.fit import fit_classifier
from keepworth.trainer.writer.network import gradients, new_network

WIDTH = 8


@pytest.mark.parametrize("layer", range(5))
def test_the_written_out_gradient_is_the_slope_of_the_loss(layer):
    draw = np.random.default_rng(0)
    network, inputs = new_network(WIDTH, draw), draw.standard_normal((4, 6, WIDTH), np.float32)
    inputs[0, 3:] = 0
    right = draw.random((4, len(network.bias))) < 0.2

    def run():
        return gradients(network, inputs, right, np.ones(4, np.float32), np.random.default_rng(1))

    slope = run()[1][layer]
    step = 1e-3 * slope / np.linalg.norm(slope)
    network[layer][...] += step
    above = run()[0]
    network[layer][...] -= 2 * step
    assert (above - run()[0]) / 2e-3 == pytest.approx(np.linalg.norm(slope), rel=0.02)


def test_packed_weights_give_back_what_was_taught():
    taught = {"i keep bees": "lasting", "what time is it": "request", "forget that": "forget_that"}
    rest = {head: [classes[0]] for head, classes in HEADS.items()}
    examples = [Example(text, "en", rest | {"kind": [kind]}) for text, kind in taught.items()] * 20
    names = sorted({"▁", *("▁" + word for text in taught for word in text.split())})
    embeddings = np.random.default_rng(0).standard_normal((len(names), WIDTH), np.float32) / WIDTH**0.5
    weights = fit_classifier(examples, names, embeddings, lambda texts: np.zeros((len(texts), 2), np.float32))
    classifier = Classifier(weights, lambda _: np.zeros(2, np.float32), pytest.fail)
    assert all(classifier.read(text).chance(kind) > 0.7 for text, kind in taught.items())


def test_every_label_in_the_data_is_a_class_of_its_head():
    labels = {
        (head, name)
        for each in read_examples(read_regrets())
        for head in each.labels
        for name in each.labels[head]
    }
    assert labels == {(head, name) for head in COLUMNS for name in HEADS[head]}


def test_the_exported_judge_gives_the_logits_of_the_model_that_was_trained():
    from keepworth.trainer.writer.graph import judge_graph
    from keepworth.trainer.writer.judge import Judge

    judge, texts = Judge(), [("Forget that.",), ("I keep bees.", "Forget my hobby.")]
    inputs = judge.tokenizer.pad([judge.tokenizer(*each) for each in texts], return_tensors="pt")
    unadapted = judge(inputs).detach().numpy()
    for name, weights in judge.named_parameters():
        if "lora_B" in name:
            weights.data.normal_(0, 0.15)
    expected = judge(inputs).detach().numpy()
    exported = OnnxModel(ENCODER, judge_graph(judge.factors()).tobytes())
    found = np.vstack([exported.run([texts[0][0]]), exported.run([texts[1]])])
    assert np.abs(found - expected).mean() < np.abs(unadapted - expected).mean() / 4
