import sys
import threading

import pytest

from fastgen.text import vocabularies
from fastgen.text.tokenizer import load_tokenizer

TEXT = "the thing, 你好 <|im_end|>\n" * 2000


@pytest.mark.parametrize("special", [False, True])
def test_a_long_text_has_the_ids_of_the_plain_call(sentencepiece, special, monkeypatch):
    ids = sentencepiece.encode(TEXT, special)
    assert (ids[0] == 1) == special
    monkeypatch.setattr(vocabularies, "_LONG_TEXT_CHARACTERS", len(TEXT) + 1)
    assert ids == sentencepiece.encode(TEXT, special)


def test_other_threads_run_while_a_long_text_is_encoded(tiny_llama):
    tokenizer, start, ran = load_tokenizer(tiny_llama), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so a thread runs only if the one before it lets go
    try:
        start.set()
        assert any(tokenizer.encode(TEXT) and ran for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        other.join()
