import json

import pytest

import keepworth
from keepworth.calls.usage import RecordUsage, Tokens
from keepworth.schemas.bank_keys import bank_key
from keepworth.schemas.errors import InvalidError
from keepworth.schemas.stored.usage import RunUsage
from tests.support.models import Body, keep_every_turn, scripted_model
from tests.support.processes import run_cli, serving


def metered(request):
    reply = {"message": {"content": json.dumps(keep_every_turn(request))}, "finish_reason": "stop"}
    return Body({"choices": [reply], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}})


def test_tokens_and_cost_by_bank_through_every_interface(tmp_path):
    with (
        scripted_model(metered) as model,
        serving(tmp_path, "--llm-url", model.url, "--llm-model", model.model) as server,
        keepworth.connect(server.url, llm_price="2,10", critic_price="4,0") as kw,
    ):
        for name, text in (("ann", "I keep bees."), ("bob", "I play the oboe."), ("bob", "I live in Cork.")):
            kw.bank(name).add(text)
            kw.flush()
        weights = {bank_key("default", "ann").hex(): 3, bank_key("default", "bob").hex(): 1}
        for tokens in (100, 400):  # The second takes the place of the first.
            kw.call(RecordUsage(name="run", usage=RunUsage({"critic": (tokens, 40)}, weights)))

        usage = kw.usage()
        bob, ann = usage.banks
        assert (bob.bank, bob.writing) == ("bob", Tokens(2000, 20, pytest.approx(0.0042)))
        assert (ann.training, ann.total.prompt) == (Tokens(300, 30, pytest.approx(0.0012)), 1300)
        assert usage.tenant.total == Tokens(3400, 70, pytest.approx(0.0079))
        assert kw.usage("ann").banks == kw.usage(offset=1).banks == [ann]
        assert kw.tenant("other").usage().tenant.total == Tokens(0, 0, 0)

        unpriced = run_cli("usage", "--url", server.url)
        assert unpriced.stdout.splitlines()[1].split() == ["2,000", "20", "100", "10", "-", "bob"]
        assert "--llm-price" in unpriced.stderr
        assert "0.0075" in run_cli("usage", "--url", server.url, "--llm-price", "2,10").stdout

        kw.bank("ann").erase()
        kw.bank("ann").outcome("t", True)
        kw.flush()
        assert (kw.usage().banks, kw.usage().tenant) == ([bob], usage.tenant)


def test_a_price_that_cannot_be_read_says_how_to_write_one(tmp_path):
    with pytest.raises(InvalidError, match=r"as 0\.15,0\.6"):
        keepworth.connect(tmp_path, llm_price="$2")
