"""Two replicas on a local Ray. `make check-ray` runs this; `make test` does not collect it."""

import json
import os
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastgen import SamplingParams

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")

SEEDED = {"prompt": "Hello", "seed": 7, "max_tokens": 16}


@pytest.fixture(scope="module")
def ray():
    """A Ray that binds and talks to loopback only."""
    # No setting keeps a replica's own gRPC port off the other interfaces.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with make check-ray"
    # Not under pytest's folder: the paths of Ray's Unix sockets must be short.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata addresses where it is, even when its
        # usage statistics are off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Despite the name: on Linux too, it stops Ray from finding its address by a route to a
        # public DNS server.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_SERVE_ENABLE_HA_PROXY", "0")  # which would bind every interface
        for check in ("READY", "HEALTH"):  # or Serve kills its proxy on a busy machine
            patch.setenv(f"RAY_SERVE_PROXY_{check}_CHECK_TIMEOUT_S", "120")
        patch.setenv("FASTGEN_API_KEY", "sk-the-right-key")

        import ray
        from ray._private import accelerators, ray_constants

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was configured"
        # A count that is given is not detected.
        absent = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            resources=absent,
            include_dashboard=False,
            object_store_memory=80 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            yield ray
        finally:
            ray.shutdown()


@pytest.fixture(scope="module")
def replicas(ray, api_at, tiny_llama):
    from ray import serve

    from fastgen.server.ray_app import build_app

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(build_app({"model": str(tiny_llama), "replicas": "2", "served_model_name": "1"}))
        yield api_at(port)
    finally:
        serve.shutdown()


def answers(api):
    """Pairs of a replica and its text, for a burst of one seeded request."""
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(api.call, [SEEDED] * 24))
    assert {response.status for response in responses} == {200}
    return {
        (response.headers["x-fastgen-replica"], json.loads(response.text)["choices"][0]["text"])
        for response in responses
    }


def test_the_api_is_the_same(replicas, library):
    messages = [{"role": "user", "content": "Hello"}]
    options = {"seed": 1, "max_tokens": 8}
    create = replicas.client.chat.completions.create
    chunks = create(model="1", messages=messages, stream=True, **options)
    (expected,) = library.chat(messages, SamplingParams(**options))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected.text
    chosen = create(model="1", messages=messages, extra_body={"choices": ["yes"]})
    assert chosen.choices[0].message.content == "yes"
    assert replicas.call({**SEEDED, "n": 0}).status == 400
    assert replicas.call(SEEDED, headers={}).status == 401
    assert replicas.call(path="/health", headers={}).status == 200


def test_both_replicas_give_one_answer_and_one_may_die(ray, replicas, library):
    text = library.generate("Hello", SamplingParams(seed=7, max_tokens=16))[0].text
    before = answers(replicas)
    assert len(before) == 2 and {answer for _, answer in before} == {text}

    victim, _ = min(before)
    actors = ray._private.state.actors().values()
    (actor,) = (each for each in actors if each["Name"].endswith(victim))
    os.kill(actor["Pid"], signal.SIGKILL)
    # A request sent before Ray has noticed the death may be lost with the replica.
    replicas.wait_until(lambda: ray._private.state.actors(actor["ActorID"])["State"] == "DEAD")
    after = answers(replicas)
    assert {answer for _, answer in after} == {text}
    assert victim not in {replica for replica, _ in after}


@pytest.mark.parametrize("args", [{"replicas": 0}, {"device": "gpu:1"}, {"port": 80}])
def test_bad_arguments_are_refused(ray, args):
    from fastgen.server.ray_app import build_app

    with pytest.raises(ValueError, match=next(iter(args))):
        build_app(args)
