import runpy
from pathlib import Path

from fastgen import LLM, SamplingParams

EXAMPLE = Path(__file__).parents[2] / "examples/fastdeploy_loop.py"


def test_parked_and_restarted_rows_get_the_executors_greedy_tokens(capsys):
    example = runpy.run_path(str(EXAMPLE))
    outputs, restarts = example["main"]()
    assert restarts >= 2
    assert "Paris" in capsys.readouterr().out

    count = example["NEW_TOKENS"]
    with LLM(example["MODEL"], num_blocks=64) as llm:
        results = llm.generate(example["PROMPTS"], SamplingParams(max_tokens=count, temperature=0))
    assert [output[:count] for output in outputs] == [r.sequences_ids[0] for r in results]
