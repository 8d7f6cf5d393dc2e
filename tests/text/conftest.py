import json

import pytest
import tiktoken

from fastgen.text.tokenizer import load_tokenizer


def added(token_id, content, special):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token_id, "content": content, "special": special, **flags}


@pytest.fixture
def sentencepiece_spec():
    """A tokenizer.json laid out like Llama 2's: a space mark, byte fallback and a start token."""
    merges = [["▁", "a"], ["a", "b"], ["▁a", "b"], ["▁", "b"]]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b"]
    tokens += ["".join(pair) for pair in merges]
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "version": "1.0",
        "added_tokens": [added(index, tokens[index], True) for index in range(3)],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": "▁"},
                {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            ],
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
        },
    }


@pytest.fixture
def sentencepiece_folder(tmp_path, sentencepiece_spec):
    (tmp_path / "tokenizer.json").write_text(json.dumps(sentencepiece_spec))
    return tmp_path


@pytest.fixture
def sentencepiece(sentencepiece_folder):
    return load_tokenizer(sentencepiece_folder)


@pytest.fixture(scope="session")
def byte_level():
    return load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def encoding():
    """Ids below 256 are bytes; the special token leaves a gap, as in OpenAI's encodings."""
    pieces = [bytes([byte]) for byte in range(256)]
    pieces += [b"EN", b"D>", b"\n\n", b".\n\n", b" \xe4", b" \xe4\xbd"]
    return tiktoken.Encoding(
        "tiny",
        pat_str=r" ?\S+\n*|\s+",
        mergeable_ranks={piece: rank for rank, piece in enumerate(pieces)},
        special_tokens={"<|end|>": 300},
    )


@pytest.fixture(scope="session")
def tiktokens(encoding):
    return load_tokenizer(encoding)


@pytest.fixture(params=["byte_level", "sentencepiece", "tiktokens"])
def tokenizer(request):
    return request.getfixturevalue(request.param)
