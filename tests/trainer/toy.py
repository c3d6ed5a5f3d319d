"""A tiny Llama whose tokens are whole pieces of a reply, and a memory task that it can learn in seconds.

A user mentions their favourite colour in one round and that of a late bus in the other. The answer is right
only if the memory holds the first and not the second. The logged policy picks blindly, so imitation is not
enough.
"""

import random
import re

from tests.trainer.world import names, task, turn

COLOURS = ["crimson", "teal", "amber"]
OPEN, KEEP, SKIP = '{"1": ', '"facts"}', '"skip"}'
PADDING = " Anyway, that is all there is to tell for today, and there is not much else going on around here."
SETTINGS = {
    "chunk_tokens": 64,
    "llm_reply_tokens": 16,
    "judged": False,
    "llm_concurrency": 2,
    "train_group": 8,
    "policy_rank": 8,
    "policy_warmup_steps": 30,
    "policy_warmup_learning_rate": 3e-3,
    "policy_learning_rate": 3e-3,
    "policy_steps": 40,
    "policy_batch": 6,
    "policy_bf16": False,
}


def save_model(folder):
    import torch
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    torch.set_num_threads(1)
    words = ["<end>", "<go>", "bus", "late", "favourite", *COLOURS, OPEN, KEEP, SKIP, "facts", "skip"]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="<end>"))
    known = Regex("|".join(map(re.escape, words)))
    core.pre_tokenizer = pre_tokenizers.Split(known, "removed", invert=True)
    core.decoder = decoders.Fuse()
    template = "{{ messages[-1].content.split('Turns')[-1].split('A classifier')[0].split('Guess')[0] }}<go>"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", chat_template=template)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(
        vocab_size=len(words), num_key_value_heads=2, initializer_range=0.2, eos_token_id=0, **sizes
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def users():
    draw, events = random.Random(0), []
    for bank in names("train", 40) + names("gate", 30):
        favourite, other = draw.sample(COLOURS, 2)
        said = [f"My favourite colour is {favourite}.", f"The {other} bus was late today."]
        draw.shuffle(said)
        events += [
            turn(bank, f"t{at}", f"{text}{PADDING} Yours, {bank}.", at) for at, text in enumerate(said)
        ]
        events += task(bank, "colour", "Which colour do I like?", reference=favourite)
    return events


def logged_policy(request):
    return OPEN + random.Random(request.text).choice([KEEP, SKIP])


def answerer(request):
    remembered = [colour for colour in COLOURS if colour in request.text]
    return remembered[0] if len(remembered) == 1 else "I cannot tell."
