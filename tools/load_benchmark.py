"""Loads a `fastgen serve` of its own, on loopback: its throughput, then a crowd with bad manners.

Exits with 1 if 16 streams get less than 90% of the offline rate, if a well-behaved client gets
another text than it would alone, or if a block is still held at the end.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from fastgen import LLM, SamplingParams
from fastgen.cli.flags import DEFAULT_MODEL

STREAMS, STREAM_TOKENS, TARGET = 16, 64, 0.9
CLIENTS, CLIENT_TOKENS = 200, 16
DISTINCT = 20  # requests among the crowd's, each of which is also run alone
PATIENCE_SECONDS = 300
BAD_BODIES = [
    "{",
    '{"prompt": [-1]}',
    '{"prompt": "a", "n": 9999}',
    '{"prompt": "a", "regex": "("}',
]


def request(number: int, tokens: int) -> tuple[str, dict[str, Any]]:
    """Each prompt is shorter than a block, so the prefix cache favours neither side."""
    settings = {"seed": number, "max_tokens": tokens, "temperature": 0.8, "ignore_eos": True}
    return f"Story {number}. Once upon a time", settings


@contextmanager
def server(model: str) -> Iterator[int]:
    command = [sys.executable, "-m", "fastgen", "serve", f"--model={model}", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            lines = []
            for line in process.stderr:
                if found := re.search(r"http://127\.0\.0\.1:(\d+)/v1", line):
                    yield int(found[1])
                    return
                lines.append(line)
            sys.exit(f"the server did not start: {''.join(lines)}")
        finally:
            process.kill()


@asynccontextmanager
async def exchange(port: int, path: str, body: str = "") -> AsyncIterator[asyncio.StreamReader]:
    """A bare client, since it shares the machine's cores with the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    try:
        yield reader
    finally:
        writer.close()


async def fetch(port: int, path: str, body: str = "") -> tuple[int, str]:
    async with exchange(port, path, body) as reader:
        head, _, content = (await reader.read()).decode().partition("\r\n\r\n")
    return int(head.split()[1]), content


def stream_body(number: int, tokens: int) -> str:
    prompt, settings = request(number, tokens)
    return json.dumps({"prompt": prompt, "stream": True, **settings})


async def streamed_text(port: int, number: int, tokens: int) -> str:
    status, content = await fetch(port, "/v1/completions", stream_body(number, tokens))
    if status != 200:
        return f"status {status}"
    events = (json.loads(event.removeprefix("data: ")) for event in content.split("\n\n")[:-2])
    return "".join(event["choices"][0]["text"] for event in events)


async def misbehave(port: int, turn: int) -> bool:
    """Leaves while queued, leaves in mid-stream, or sends a bad request. True if all went well."""
    if turn % 2:
        status, _ = await fetch(port, "/v1/completions", BAD_BODIES[turn // 2 % len(BAD_BODIES)])
        return status == 400
    async with exchange(port, "/v1/completions", stream_body(turn, 1000)) as reader:
        await reader.readuntil(b"data: " if turn % 4 else b"\r\n\r\n")
    return True


async def left_over(port: int) -> float:
    """Blocks, requests and places still held, once the last aborts have had time to land."""
    names = "cache_blocks_used|requests_running|requests_waiting|queue_places_used"
    for _ in range(50):
        _, text = await fetch(port, "/metrics")
        values = re.findall(rf"^fastgen_(?:{names}) (\S+)$", text, re.MULTILINE)
        assert len(values) == 4
        if not (held := sum(map(float, values))):
            break
        await asyncio.sleep(0.1)
    return held


def offline(llm: LLM, numbers: range, tokens: int) -> list[str]:
    prompts, settings = zip(*(request(number, tokens) for number in numbers), strict=True)
    return [
        result.text for result in llm.generate(prompts, [SamplingParams(**s) for s in settings])
    ]


async def throughput(llm: LLM, port: int, rounds: int) -> bool:
    """The two sides take turns, so that a drift in the machine's speed reaches both."""
    rates, same = [], True
    for tokens in (4, *[STREAM_TOKENS] * rounds):
        start = time.perf_counter()
        expected = offline(llm, range(STREAMS), tokens)
        middle = time.perf_counter()
        texts = await asyncio.gather(*(streamed_text(port, i, tokens) for i in range(STREAMS)))
        end = time.perf_counter()
        same &= texts == expected
        rates.append((STREAMS * tokens / (middle - start), STREAMS * tokens / (end - middle)))
    del rates[0]  # the warm-up
    for alone, served in rates:
        print(f"offline {alone:.0f} tokens/s, served {served:.0f} tokens/s: {served / alone:.1%}")
    ratio = statistics.median(served / alone for alone, served in rates)
    print(f"{STREAMS} streams: median {ratio:.1%} of offline (target {TARGET:.0%})")
    print(f"streamed texts equal the offline ones: {same}")
    return same and ratio >= TARGET


async def crowd(llm: LLM, port: int) -> bool:
    alone = [offline(llm, range(i, i + 1), CLIENT_TOKENS)[0] for i in range(DISTINCT)]

    async def client(index: int) -> bool:
        turn, place = divmod(index, 5)
        if place == 4:
            return await misbehave(port, turn)
        number = (index - turn) % DISTINCT
        return await streamed_text(port, number, CLIENT_TOKENS) == alone[number]

    start = time.perf_counter()
    wrong = (await asyncio.gather(*map(client, range(CLIENTS)))).count(False)
    seconds, held = time.perf_counter() - start, await left_over(port)
    print(f"{CLIENTS} clients, a fifth misbehaving, in {seconds:.1f} s: {wrong} wrong answers")
    print(f"blocks, requests and places held at the end: {held:g}")
    return not wrong and not held


async def measure(llm: LLM, port: int, rounds: int) -> bool:
    return all([await throughput(llm, port, rounds), await crowd(llm, port)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    args = parser.parse_args()
    with LLM(args.model) as llm, server(args.model) as port:
        passed = asyncio.run(asyncio.wait_for(measure(llm, port, args.rounds), PATIENCE_SECONDS))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
