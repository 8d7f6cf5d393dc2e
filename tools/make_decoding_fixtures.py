"""Writes what transformers generates for each decoding method, for the engine's tests.

It needs an environment of its own. 4.56 is the last release whose `generate` holds the loop for
diverse beams; 4.57 keeps their scorer, and fetches the loop from the hub as remote code.

    python -m venv /tmp/reference
    /tmp/reference/bin/pip install torch 'transformers==4.56.*'
    /tmp/reference/bin/python tools/make_decoding_fixtures.py
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIXTURES = Path(__file__).parents[1] / "tests/fixtures"

SOYER = "Born in north-east France, Soyer trained as a"
CAPITAL = "The capital of France is"
COUNTING = "one two three one two three one two"
CHAT = "<|im_start|>user\nName a colour.<|im_end|>\n<|im_start|>assistant\n"
END, PERIOD, COMMA, AND, CHEF, PARIS = 2, 30, 28, 284, 29012, 7042
SENTENCE = {"eos_token_id": [PERIOD], "max_new_tokens": 16}
BEAMS = {"num_beams": 3, "num_return_sequences": 3}
CLAUSES = {**BEAMS, "eos_token_id": [PERIOD, COMMA], "length_penalty": 2.0}
GROUPS = {"num_beams": 4, "num_return_sequences": 4, "num_beam_groups": 2, "diversity_penalty": 1.0}

GREEDY = {
    "greedy": (SOYER, {"max_new_tokens": 24}),
    "greedy_to_the_end_token": (CHAT, {"max_new_tokens": 48}),
}
# Each changes the greedy result, which is checked.
PROCESSORS = {
    "repetition_penalty": (COUNTING, {"repetition_penalty": 1.8}),
    "no_repeat_ngram_size": (COUNTING, {"no_repeat_ngram_size": 2}),
    "encoder_repetition_penalty": (SOYER, {"encoder_repetition_penalty": 1.6}),
    "encoder_and_plain_repetition": (
        SOYER,
        {"encoder_repetition_penalty": 2.0, "repetition_penalty": 1.3},
    ),
    "exponential_decay": (SOYER, {"exponential_decay_length_penalty": [2, 1.4]}),
    "forced_bos": ("The", {"forced_bos_token_id": PARIS}),
    "forced_eos": (SOYER, {"forced_eos_token_id": END}),
    "forced_eos_beats_min_tokens": (SOYER, {"forced_eos_token_id": END, "min_new_tokens": 12}),
    "suppress_tokens": (SOYER, {"suppress_tokens": [CHEF, AND]}),
    "begin_suppress_tokens": (CAPITAL, {"begin_suppress_tokens": [PARIS]}),
    "bad_words_ids": (SOYER, {"bad_words_ids": [[CHEF, AND], [PERIOD]]}),
    "sequence_bias": (SOYER, {"sequence_bias": [[[CHEF, COMMA], 4.0], [[PERIOD], -3.0]]}),
    "min_new_tokens": (CAPITAL, {"eos_token_id": [PERIOD], "min_new_tokens": 5}),
}
SEARCHES = {
    "beams": (SOYER, BEAMS),
    "beams_to_the_end_token": (CHAT, {"num_beams": 2, "max_new_tokens": 24}),
    "beams_that_end": (CAPITAL, {**BEAMS, **SENTENCE}),
    "beams_stopping_early": (CAPITAL, {**CLAUSES, "early_stopping": True}),
    "beams_stopping_late": (CAPITAL, CLAUSES),
    "beams_never_stopping": (CAPITAL, {**CLAUSES, "early_stopping": "never"}),
    "beams_short": (CAPITAL, {**CLAUSES, "length_penalty": -0.5}),
    "beams_two_end_ids": (SOYER, {**BEAMS, "eos_token_id": [PERIOD, COMMA], "min_new_tokens": 2}),
    "beams_penalties": (COUNTING, {**BEAMS, "repetition_penalty": 1.5, "no_repeat_ngram_size": 3}),
    "beams_forced_ends": (
        "The",
        {**BEAMS, "forced_bos_token_id": CHEF, "forced_eos_token_id": END},
    ),
    "groups": (SOYER, GROUPS),
    "groups_that_end": (CAPITAL, {**GROUPS, **SENTENCE, "diversity_penalty": 0.4}),
    "groups_of_one": (CHAT, {**GROUPS, "num_beam_groups": 4, "max_new_tokens": 20}),
}


def generate(model: Any, prompt_ids: list[int], settings: dict[str, Any]) -> dict[str, Any]:
    inputs = torch.tensor([prompt_ids])
    output = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        do_sample=False,
        return_dict_in_generate=True,
        output_scores=True,
        **settings,
    )
    rows = output.sequences[:, len(prompt_ids) :].tolist()
    end_ids = settings.get("eos_token_id", [model.generation_config.eos_token_id])
    # Rows are padded after their end token.
    ends = [next((i + 1 for i, t in enumerate(row) if t in end_ids), None) for row in rows]
    case = {"sequences": [row[:end] for row, end in zip(rows, ends, strict=True)]}
    if "num_beams" in settings:
        case["scores"] = [round(score, 5) for score in output.sequences_scores.tolist()]
    return case


def write_real_cases() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    cases = {}
    for name, (prompt, own) in {**GREEDY, **PROCESSORS, **SEARCHES}.items():
        ids, settings = tokenizer.encode(prompt), {"max_new_tokens": 12, **own}
        cases[name] = {"prompt": prompt, "settings": settings, **generate(model, ids, settings)}
        if name in PROCESSORS:
            plain = {key: settings[key] for key in SENTENCE if key in settings}
            if generate(model, ids, plain)["sequences"] == cases[name]["sequences"]:
                raise SystemExit(f"{name} changes nothing, so it would test nothing")

    ids = torch.tensor([tokenizer.encode(SOYER)])
    with torch.no_grad():
        log_probs = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
    scored = {"prompt": SOYER, "log_probs": [round(x, 5) for x in log_probs[:, 0].tolist()]}
    write("smollm2.json", cases, model=MODEL, score=scored)


def random_search(rng: random.Random, vocab_size: int) -> Any:
    """The end token is favoured, so that beams end often and every stopping rule is met."""
    groups, width = rng.choice([(1, 2), (1, 3), (1, 5), (2, 1), (2, 2), (3, 2)])
    settings = {
        "max_new_tokens": rng.randint(2, 14),
        "num_beams": groups * width,
        "num_return_sequences": rng.randint(1, groups * width),
        "length_penalty": rng.choice([-1.0, 0.0, 0.7, 1.0, 2.0]),
        "early_stopping": rng.choice([False, True, "never"]),
        "sequence_bias": [[[END], rng.choice([3.0, 5.0, 7.0])]],
    }
    if groups > 1:  # these return the first end id whichever ended the beam, so they get one
        settings |= {"num_beam_groups": groups, "diversity_penalty": rng.choice([0.3, 2.0])}
    else:
        settings["eos_token_id"] = [END, *rng.sample(range(3, vocab_size), rng.randint(0, 8))]
    extras = [{}, {"min_new_tokens": 2}, {"repetition_penalty": 1.4}, {"no_repeat_ngram_size": 2}]
    return settings | rng.choice(extras)


def write_random_cases() -> None:
    folder = FIXTURES / "models/llama"
    # transformers 5 wrote the config, with the rotary base where 4 does not look.
    theta = json.loads((folder / "config.json").read_text())["rope_parameters"]["rope_theta"]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, rope_theta=theta
    )
    model.generation_config.update(eos_token_id=END, pad_token_id=END)
    rng, vocab_size, cases = random.Random(0), model.config.vocab_size, {}
    for index in range(80):
        ids, settings = rng.sample(range(3, vocab_size), 4), random_search(rng, vocab_size)
        cases[str(index)] = {"prompt": ids, "settings": settings, **generate(model, ids, settings)}
    write("tiny_beams.json", cases)


def write(name: str, cases: list[dict[str, Any]], **more: Any) -> None:
    """A case to a line."""
    head = json.dumps({"transformers": transformers.__version__, **more})
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(case)}" for key, case in cases.items())
    (FIXTURES / "decoding" / name).write_text(f'{head[:-1]}, "cases": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    write_real_cases()
    write_random_cases()
