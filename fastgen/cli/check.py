"""`fastgen check`: runs the conformance suite on this machine."""

import argparse
import multiprocessing
import signal
import sys
from multiprocessing.connection import Connection

from tqdm import tqdm

from fastgen.testing import Report, run_suite, select_targets
from fastgen.testing.checks import FULL_CASES, QUICK_CASES
from fastgen.testing.report import Failure
from fastgen.testing.runner import Step


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="B",
        help="a column of the table, or cpu for all the CPU's; may be repeated (default: all)",
    )
    parser.add_argument(
        "--op", action="append", default=[], metavar="O", help="may be repeated (default: all)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument(
        "--cases",
        type=int,
        default=QUICK_CASES,
        metavar="N",
        help="random cases per op (default: %(default)s, the quick tier)",
    )
    amount.add_argument(
        "--full",
        action="store_const",
        const=FULL_CASES,
        dest="cases",
        help=f"the full tier, of {FULL_CASES} cases per op",
    )
    parser.add_argument("--case", metavar="NAME", help="run only the case that a failure named")


def run(args: argparse.Namespace) -> int:
    # The ops run in a child process, so that a crash is reported with its case like any failure.
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_check, args=(args, writer), daemon=True)
    child.start()
    writer.close()
    try:
        outcome = _follow(reader)
        child.join()
    finally:
        child.kill()
    if isinstance(outcome, Exception):
        raise outcome
    if isinstance(outcome, Report):
        print(outcome)
    if isinstance(outcome, Step):
        reason = f"the process ended ({_ending(child.exitcode)})"
        print("FAILED", Failure(outcome.op, outcome.backend, outcome.case, reason, outcome.command))
        return 1
    if outcome is None or child.exitcode:
        raise RuntimeError(f"the checking process ended ({_ending(child.exitcode)})")
    return 1 if outcome.failures else 0


def _check(args: argparse.Namespace, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it, and ends this process
    options = {"seed": args.seed, "cases": args.cases, "case": args.case, "progress": parent.send}
    try:
        parent.send(run_suite(select_targets(args.backend), args.op, **options))
    except BrokenPipeError:
        return
    except Exception as error:
        parent.send(error)


def _follow(child: Connection) -> Report | Step | Exception | None:
    """Show the child's progress, and return the last thing that it sent."""
    message, op = None, None
    layout = "{n}/{total} ops [{elapsed}] {desc}"
    with tqdm(total=0, leave=False, disable=None, bar_format=layout, miniters=0) as line:
        while True:
            try:
                message = child.recv()
            except EOFError:
                return message
            if not isinstance(message, Step):
                continue
            if line.disable and message.op != op:  # a log gets a line per op
                print(f"[{message.op_number}/{message.op_count}] {message.op}", file=sys.stderr)
            op = message.op
            line.total, line.n = message.op_count, message.op_number
            line.desc = f"{op} on {message.backend}: {message.case}"
            line.update(0)


def _ending(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return signal.strsignal(-exit_code) or f"signal {-exit_code}"
    return f"status {exit_code}"
