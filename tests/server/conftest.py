import http.client
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fastgen import LLM

KEY = "sk-the-right-key"
PATIENCE = 120  # seconds; only a test that fails waits so long


class Api:
    """The ways in which the tests reach a server on loopback."""

    def __init__(self, port):
        self.port = port
        self.headers = {"Authorization": f"Bearer {KEY}"}
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key=KEY,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            timeout=PATIENCE,
        )

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, body=None, path="/v1/completions", headers=None):
        """Returns the connection, with the response unread."""
        connection = self.connect()
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = self.headers if headers is None else headers
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def send_head(self, length):
        """Starts a request, and leaves its body to the caller."""
        return self.send(b"", headers={**self.headers, "Content-Length": length})

    @staticmethod
    def read(connection):
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def call(self, *args, **options):
        return self.read(self.send(*args, **options))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call(path="/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"fastgen_{name}", labels))

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture(scope="session")
def api_at():
    return Api


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """Runs `fastgen serve` for the length of a `with` block."""

    @contextmanager
    def run(*flags):
        log = tmp_path_factory.mktemp("server") / "log"
        command = [sys.executable, "-m", "fastgen", "serve", "--port=0", *map(str, flags)]
        environment = {**os.environ, "FASTGEN_API_KEY": KEY, "HF_HUB_OFFLINE": "1"}
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        try:
            Api.wait_until(lambda: "/v1\n" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            url = urlsplit(log.read_text().split()[-1])
            assert url.hostname == "127.0.0.1"
            api = Api(url.port)
            api.process, api.log = process, log
            with api.client:
                yield api
        finally:
            process.kill()
            process.wait()

    return run


@pytest.fixture(scope="package")
def api(serve, tiny_llama):
    """The server process that most tests share. It must log nothing about any of them."""
    with serve("--model", tiny_llama, "--served-model-name", "org/tiny", "--threads", 1) as api:
        greeting = api.log.read_text()
        yield api
        assert api.log.read_text() == greeting
        assert KEY not in greeting


@pytest.fixture(scope="package")
def library(tiny_llama):
    """The same model without a server, to say what the answers should be."""
    with LLM(tiny_llama, threads=1) as llm:
        yield llm
