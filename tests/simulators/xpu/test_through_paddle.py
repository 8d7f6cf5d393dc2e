"""On a card, scratch memory and the reads from it are the Paddle binding's."""

from fastgen.ops._runtime import use_backend
from fastgen.testing import run_suite
from fastgen.testing.targets.base import Limits
from fastgen.testing.targets.paddle import PaddleTarget


class SimulatorThroughPaddle(PaddleTarget):
    def active(self):
        return use_backend("xpu-simulator")


def test_ops_that_use_scratch_memory():
    target = SimulatorThroughPaddle("xpu-simulator", limits=Limits(elements=1 << 12, rows=16))
    ops = ["process_logits", "update_inputs", "get_padding_offset", "step_paddle"]
    report = run_suite([target], ops, cases=6)
    assert report.failures == []
    assert all(report.passed[op, target.name] for op in ops)
