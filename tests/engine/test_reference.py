"""The engine against transformers. tools/make_decoding_fixtures.py writes the reference."""

import json
from pathlib import Path

import pytest

from fastgen import LLM, SamplingParams

FOLDER = Path(__file__).parents[1] / "fixtures/decoding"
REFERENCE = json.loads((FOLDER / "smollm2.json").read_text())
RANDOM_SEARCHES = json.loads((FOLDER / "tiny_beams.json").read_text())["cases"]
RENAMED = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
}


def run_in_one_batch(llm, cases):
    params = [
        SamplingParams(temperature=0, **{RENAMED.get(k, k): v for k, v in c["settings"].items()})
        for c in cases.values()
    ]
    prompts = [case["prompt"] for case in cases.values()]
    return dict(zip(cases, llm.generate(prompts, params), strict=True))


def check(result, case):
    assert result.error is None
    assert result.sequences_ids == case["sequences"], case
    if "scores" in case:
        assert result.scores == pytest.approx(case["scores"], rel=1e-4, abs=1e-4)


@pytest.fixture(scope="module")
def results(smol):
    return run_in_one_batch(smol, REFERENCE["cases"])


@pytest.mark.parametrize("name", REFERENCE["cases"])
def test_decoding_equals_transformers(results, name):
    check(results[name], REFERENCE["cases"][name])


def test_random_beam_searches_equal_transformers(tiny):
    for name, result in run_in_one_batch(tiny, RANDOM_SEARCHES).items():
        check(result, RANDOM_SEARCHES[name])


def test_greedy_texts_equal_transformers(smol, smollm2_greedy):
    params = [SamplingParams(temperature=0, max_tokens=len(c["ids"])) for c in smollm2_greedy]
    results = smol.generate([case["prompt"] for case in smollm2_greedy], params)
    for case, result in zip(smollm2_greedy, results, strict=True):
        assert (result.prompt_ids, result.sequences_ids) == (case["prompt_ids"], [case["ids"]])
        assert result.text == case["text"].removesuffix("<|im_end|>")


def test_scores_equal_transformers(smol):
    case = REFERENCE["score"]
    (scored,) = smol.score([case["prompt"]])
    assert scored.log_probs == pytest.approx(case["log_probs"], abs=2e-4)
    assert scored.token_ids == smol.tokenizer.encode(case["prompt"])[1:]
    assert scored.tokens[:2] == ["Ġin", "Ġnorth"]


def test_chat_applies_the_template(smol):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    params = SamplingParams(temperature=0, max_tokens=12)
    (answer,) = smol.chat(question, params)
    assert "Paris" in answer.text
    assert smol.tokenizer.decode(answer.prompt_ids) == smol.tokenizer.render_chat(question)
    assert smol.chat([question, question], params) == [answer, answer]


def test_the_small_model_drafts_for_the_large_one():
    large, prompt = "HuggingFaceTB/SmolLM2-360M-Instruct", "The planets of the solar system are"
    params = [SamplingParams(temperature=t, seed=1, max_tokens=14, logprobs=0) for t in (0, 0.7)]
    with LLM(large) as llm:
        plain = llm.generate([prompt] * 2, params)
    with LLM(large, draft_model=REFERENCE["model"], draft_tokens=3) as llm:
        assert llm.generate([prompt] * 2, params) == plain
        assert 0.3 < llm.stats().acceptance_rate < 1
        assert llm.stats().steps < 14
