import sys
import threading

import pytest
import tokenizers

from fastgen.text.tokenizer import load_tokenizer

TEXT = "the thing, 你好 <|im_end|>\n" * 2000


@pytest.mark.parametrize("special", [False, True])
def test_a_long_text_has_the_ids_of_the_plain_call(tiny_llama, special):
    plain = tokenizers.Tokenizer.from_file(f"{tiny_llama}/tokenizer.json")
    plain.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    expected = plain.encode(TEXT, add_special_tokens=special).ids
    assert load_tokenizer(plain).encode(TEXT, special) == expected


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
