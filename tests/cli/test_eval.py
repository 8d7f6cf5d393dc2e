import json
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_accuracy(command):
    Path("a.txt").write_text("a=1, b=2, c=3 \r\n\r\nx=1, y=2, z=97\r\n")
    out, _ = command("eval", "a.txt")
    first, miss, *totals = out.splitlines()
    assert first == "First example: prompt 'a=1, b=2, c=', target '3'"
    assert miss.startswith("Miss on line 3: 'x=1, y=2, z=' gave '3") and miss.endswith("not '97'")
    assert totals == ["Token accuracy: 33.33% (1/3)", "Whole-answer match: 50.00% (1/2)"]


def test_perplexity_agrees_with_transformers(command):
    expected = json.loads((FIXTURES / "perplexity.json").read_text())["windowed"]
    flags = ["--perplexity", "--window", expected["window"], "--stride", expected["stride"]]
    report = json.loads(command("eval", FIXTURES / "perplexity.txt", *flags, "--json")[0])
    assert report["tokens"] == expected["tokens"]
    assert report["perplexity"] == pytest.approx(expected["value"], rel=1e-3)


def test_every_format_gives_one_report(call, smol):
    texts = ["a:1, b:2, c:3", "1:1, 2:2, 3:3, 4:97"]
    Path("a.txt").write_text("\n".join(texts))
    pairs = [{"prompt": "a:1, b:2, c:", "target": 3}, {"prompt": texts[1][:-2], "target": "97"}]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    rows = list(map(smol.tokenizer.encode, texts))
    np.save("a.npy", [row + [2] * (30 - len(row)) for row in rows])
    np.savetxt("a.csv", np.load("a.npy"), delimiter=",")

    split = ["--start_indicator", ":"]
    runs = [["a.txt", *split], ["a.npy", *split], ["a.csv", *split], ["a.jsonl"]]
    (report,) = {call("eval", *run, "--json", "--misses", 0)[1] for run in runs}
    report = json.loads(report)
    assert (report["examples"], report["target_tokens"], report["exact_match"]) == (2, 3, 0.5)
    assert report["misses"] == []


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("a.txt", "1+1=2\nnothing", "line 2: the start indicator '=' is missing"),
        ("a.txt", "1+1= ", "line 1: no target follows"),
        ("a.txt --window 9", "", "--window needs --perplexity"),
        ("a.txt --perplexity --misses 1", "", "does not apply"),
        ("a.txt --perplexity", "\n", "has no text"),
        ("a.jsonl", '{"prompt": "a", "answer": "b"}', "(found prompt, answer)"),
        ("a.jsonl", "", "has no examples"),
        ("a.jsonl --start_indicator :", "", "does not apply to JSON Lines"),
    ],
)
def test_bad_input_is_refused_before_loading(refusal, arguments, content, message):
    Path(arguments.split()[0]).write_text(content)
    assert message in refusal("eval", *arguments.split())
