"""Text from the real tokenizer, with the model made to say given tokens."""

import pytest

from fastgen import SamplingParams


def saying(smol, pieces, **settings):
    """The result and the streamed pieces when the tokens are `pieces`, each a text or an id."""
    ids = [i for p in pieces for i in (smol.tokenizer.encode(p) if isinstance(p, str) else [p])]
    forced = dict(enumerate(ids, 1))
    params = SamplingParams(max_tokens=len(ids), forced_decoder_ids=forced, **settings)
    steps = list(smol.generate_tokens([[1]], params))
    texts = [step.text for step in steps]
    assert "".join(texts) == steps[-1].result.text
    return steps[-1].result, texts


def test_a_stream_holds_back_the_start_of_a_stop_string(smol):
    result, texts = saying(smol, ["a", "<", "EN", "D", ">", "b"], stop="<END>")
    assert texts == ["a", "", "", "", ""]
    assert result.finish_reasons == ["stop"]


def test_held_text_is_released_when_it_is_no_stop_string(smol):
    result, texts = saying(smol, ["<", "EN", "x", "<"], stop="<END>")
    assert texts == ["", "", "<ENx", "<"]
    assert result.finish_reasons == ["length"]


def test_a_stop_string_inside_a_token(smol):
    result, _ = saying(smol, [")", ").", "a"], stop=["."])
    assert (result.text, result.sequences) == ("))", [[")", ")."]])


def test_stop_strings_wait_for_min_tokens(smol):
    assert saying(smol, ["a", ".", "b", ".", "c"], stop=".", min_tokens=2)[0].text == "a.b"


def test_a_character_split_over_tokens(smol):
    by_bytes = {smol.tokenizer.token_bytes(i): i for i in range(300)}
    _, texts = saying(smol, [by_bytes[bytes([byte])] for byte in " 你".encode()])
    assert texts == [" ", "", "", "你"]


@pytest.mark.parametrize(("skip", "text"), [(False, "a<|im_start|>b"), (True, "ab")])
def test_special_tokens_stay_but_the_end_token_does_not(smol, skip, text):
    result, _ = saying(smol, ["a<|im_start|>b<|im_end|>c"], skip_special_tokens=skip)
    assert result.text == text
    assert result.sequences == [["a", "<|im_start|>", "b", "<|im_end|>"]]


def test_a_bad_word_is_banned_with_a_space_too(smol):
    params = [
        SamplingParams(temperature=0, max_tokens=1, bad_words=words) for words in ([], ["Paris"])
    ]
    free, banned = smol.generate(["The capital of France is"] * 2, params)
    assert free.text == " Paris"
    assert "Paris" not in banned.text


def test_a_stop_string_ends_a_beam_as_its_token_would(smol):
    shared = {"num_beams": 2, "n": 2, "max_tokens": 6, "length_penalty": 0}
    params = [SamplingParams(stop=",", **shared), SamplingParams(stop_token_ids=[28], **shared)]
    by_text, by_id = smol.generate(["The capital of France is"] * 2, params)
    assert by_text == by_id
    assert by_text.text == " Paris"
