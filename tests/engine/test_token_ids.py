"""Tokenizers that lack some of the model's ids."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiktoken

from fastgen import LLM, SamplingParams

END, SPECIAL = 287, 200
TOKENS = [*range(128), SPECIAL, END]
PARAMS = SamplingParams(max_tokens=12, seed=1, ignore_eos=True, logprobs=288, return_logits=True)


@pytest.fixture(scope="module")
def gappy(tiny_llama, tmp_path_factory):
    """ASCII, a gap, a special token, and a second gap before an end id that only the model has."""
    folder = shutil.copytree(tiny_llama, tmp_path_factory.mktemp("gappy") / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))
    ranks = {bytes([byte]): byte for byte in range(128)}
    encoding = tiktoken.Encoding(
        "gappy", pat_str=".", mergeable_ranks=ranks, special_tokens={"<s>": SPECIAL}
    )
    with LLM(folder, tokenizer=encoding, draft_model=folder) as llm:
        yield llm


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 2},
        {"remove_invalid_values": True},
        {"logits_processors": [lambda _, scores: np.zeros_like(scores)]},
    ],
)
def test_gaps_are_never_drawn_or_listed(gappy, log_softmax, settings):
    (result,) = gappy.generate("ab", replace(PARAMS, **settings))
    assert len(result.sequences_ids[0]) == 12 and set(result.sequences_ids[0]) <= set(TOKENS)
    assert np.isfinite(result.logits[0]).all()
    expected = log_softmax(result.logits[0][:, TOKENS])
    for top, row in zip(result.top_log_probs[0], expected, strict=True):
        assert top == pytest.approx(dict(zip(TOKENS, row, strict=True)), abs=1e-4)


def test_gaps_take_no_part_in_a_prompts_scores(gappy):
    (made,) = gappy.generate("a", PARAMS)
    ids = made.prompt_ids + made.sequences_ids[0]
    (scored,) = gappy.generate(ids, SamplingParams(max_tokens=0, prompt_logprobs=288))
    assert scored.prompt_log_probs == made.log_probs[0]
    assert scored.prompt_top_log_probs == made.top_log_probs[0]


def test_an_id_in_a_gap_is_refused(gappy):
    for prompt, params in [([150], None), ("a", SamplingParams(logit_bias={150: 1}))]:
        with pytest.raises(ValueError, match="id 150, which the tokenizer has no token for"):
            gappy.generate(prompt, params)


@pytest.mark.parametrize(
    ("settings", "ids"), [({"logit_bias": {END: 99}}, [END]), ({"choices": ["b"]}, [98, END])]
)
def test_the_models_end_id_ends_though_the_tokenizer_lacks_it(gappy, settings, ids):
    (result,) = gappy.generate("a", SamplingParams(**settings))
    assert (result.sequences_ids, result.finish_reasons) == ([ids], ["stop"])
