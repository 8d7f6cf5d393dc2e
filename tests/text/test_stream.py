import random

import pytest

from fastgen.text.stream import TextStream


def pieces(stream, ids):
    return [*map(stream.add, ids), stream.finish()]


def test_a_character_split_over_tokens(tiktokens):
    assert pieces(TextStream(tiktokens, [65]), [261, 0xA0]) == [" ", "你", ""]


def test_the_output_completes_the_prompts_last_character(tiktokens):
    assert pieces(TextStream(tiktokens, [65, 0xF0, 0x9F, 0xA6]), [0x99]) == ["🦙", ""]


def test_an_unfinished_character_is_marked_at_the_end(tiktokens):
    assert pieces(TextStream(tiktokens, [65]), [0xE4, 0xBD]) == ["", "", "\ufffd"]


def test_the_start_of_a_stop_string_never_leaks(tiktokens):
    stream = TextStream(tiktokens, [65], stop=["<END>"])
    assert pieces(stream, [ord("<"), 256, 257, 65]) == [""] * 5
    assert (stream.stopped, stream.stop_string) == (True, "<END>")


def test_a_false_start_is_released_at_once(tiktokens):
    stream = TextStream(tiktokens, [65], stop="<END>")
    assert pieces(stream, [ord("<"), 256, ord("<"), 256]) == ["", "", "<EN", "", "<EN"]
    assert not stream.stopped


def test_a_stop_inside_a_token(tiktokens):
    assert pieces(TextStream(tiktokens, [65], stop=["\n"]), [259]) == [".", ""]


def test_a_stop_that_comes_too_early_is_text(tiktokens):
    stream = TextStream(tiktokens, [65], stop=["ab"])
    assert [stream.add(byte, can_stop=False) for byte in b"aba"] == ["", "ab", ""]
    assert (stream.add(ord("b")), stream.stopped) == ("", True)


def test_an_empty_stop_is_refused(tiktokens):
    with pytest.raises(ValueError, match="empty"):
        TextStream(tiktokens, [65], stop=[""])


def test_the_space_after_a_prompt_is_kept(sentencepiece):
    start, a, ab = sentencepiece.encode("a ab")
    assert TextStream(sentencepiece, [start, a]).add(ab) == " ab"
    assert TextStream(sentencepiece, [start], skip_special_tokens=True).add(ab) == "ab"


def test_special_tokens_can_be_skipped(byte_level):
    assert TextStream(byte_level, [260]).add(2) == "<|im_end|>"
    assert TextStream(byte_level, [260], skip_special_tokens=True).add(2) == ""


def test_pieces_join_to_the_text_before_the_first_stop(tokenizer):
    rng = random.Random(0)

    def word(length):
        return "".join(rng.choices("aab \n你🦙", k=length))

    for _ in range(300):
        stops = [word(rng.randint(2, 4)) for _ in range(rng.randint(0, 3))]
        prompt = tokenizer.encode("b")
        ids = tokenizer.encode(word(20), add_special_tokens=False)
        whole = tokenizer.decode(prompt + ids).removeprefix(tokenizer.decode(prompt))
        prefixes = (whole[:end] for end in range(len(whole) + 1))
        cut = next((text for text in prefixes if text.endswith(tuple(stops))), None)
        expected = whole if cut is None else min(map(cut.removesuffix, stops), key=len)

        stream = TextStream(tokenizer, prompt, stop=stops)
        assert "".join(pieces(stream, ids)) == stream.text == expected
        assert stream.stopped == (cut is not None)


def test_each_token_is_looked_up_once(tiktokens, monkeypatch):
    stream, looked_up = TextStream(tiktokens, [65], stop=["aab"]), []
    monkeypatch.setattr(tiktokens, "token_bytes", lambda id, **_: looked_up.append(id) or b"a")
    assert [stream.add(97) for _ in range(1000)] == ["", ""] + ["a"] * 998
    assert len(looked_up) == 1000
