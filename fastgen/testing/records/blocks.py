"""The record of `step_paddle`."""

from collections.abc import Iterator

import numpy as np

from fastgen.testing.compare import Values, require
from fastgen.testing.draw import Draw, i32, i64
from fastgen.testing.probe import Probe
from fastgen.testing.record import Edge, Given
from fastgen.testing.records.fastdeploy_op import (
    INT32_EXTREMES,
    fastdeploy_record,
    flags,
    spare_rows,
)
from fastgen.testing.reference.step_paddle import step_paddle

_CORRUPTIBLE = (
    *("seq_lens_decoder", "encoder_block_lens", "used_list_len", "ori_seq_lens_encoder"),
    *("step_idx", "step_block_list", "step_lens", "free_list_len"),
)


def _empty(slots: int, entries: int, width: int, pool: int, block_size: int) -> Given:
    """Unused slots and an empty free stack, in the op's argument order."""
    return Given(
        stop_flags=np.ones(slots, bool),
        seq_lens_this_time=i32([0] * slots),
        ori_seq_lens_encoder=i32([0] * slots),
        seq_lens_encoder=i32([0] * slots),
        seq_lens_decoder=i32([0] * slots),
        block_tables=np.full((slots, entries), -1, np.int32),
        encoder_block_lens=i32([0] * slots),
        is_block_step=np.zeros(slots, bool),
        step_block_list=i32([-1] * slots),
        step_lens=i32([0]),
        recover_block_list=i32([-1] * slots),
        recover_lens=i32([0]),
        need_block_list=i32([-1] * slots),
        need_block_len=i32([0]),
        used_list_len=i32([0] * slots),
        free_list=i32([-1] * pool),
        free_list_len=i32([0]),
        input_ids=np.zeros((slots, width), np.int64),
        pre_ids=np.full((slots, width), -1, np.int64),
        step_idx=i64([0] * slots),
        next_tokens=i64([0] * slots),
        first_token_ids=i64([0] * slots),
        block_size=block_size,
        encoder_decoder_block_num=0,
    )


def _generate(draw: Draw) -> Values:
    """A consistent state with rows of every kind, and sometimes one value out of range."""
    block_size, most = draw.size(5), draw.size(6) + 1
    width = max(2, most * block_size - draw.integer(0, block_size - 1))
    rows = draw.rows(width)
    slots = spare_rows(draw, rows)
    a = _empty(slots, most + 1, width, 0, block_size)
    a.input_ids, a.pre_ids = draw.integers(0, 2**40, (2, slots, width))
    a.next_tokens, a.first_token_ids = draw.integers(0, 2**40, (2, slots))
    a.ori_seq_lens_encoder = i32(draw.integers(1, width - 1, slots))
    a.step_idx = draw.integers(0, width - a.ori_seq_lens_encoder)
    a.encoder_block_lens = i32(draw.integers(0, 2, slots))
    a.used_list_len = i32(draw.integers(0, most - a.encoder_block_lens))
    a.is_block_step = draw.flags(draw.pick((0, 0.3)), slots)
    a.stop_flags = a.is_block_step | draw.flags(draw.pick((0, 0, 0.3)), slots)
    held = a.encoder_block_lens + a.used_list_len * ~a.is_block_step
    in_use = np.arange(most + 1) < held[:, None]
    a.block_tables[in_use] = draw.rng.permutation(in_use.sum())
    room = draw.flags(draw.pick((0.1, 0.6)), slots) * draw.integers(1, block_size, slots)
    a.seq_lens_decoder = i32(np.maximum(held * block_size - room, 0) * ~a.stop_flags)
    a.seq_lens_this_time = i32(~a.stop_flags & draw.flags(0.95, slots))[:rows]
    parked = draw.rng.permutation(np.flatnonzero(a.is_block_step[:rows]))
    a.step_block_list[: len(parked)], a.step_lens[0] = parked, len(parked)
    a.free_list_len[0] = draw.integer(0, draw.pick((2, rows // 2, 2 * rows)))
    a.free_list = i32(10**6 + np.arange(a.free_list_len[0] + a.used_list_len.sum()))
    if draw.chance(0.25):
        values = getattr(a, draw.pick(_CORRUPTIBLE))
        wrong = [*INT32_EXTREMES, rows, width + 1, len(a.free_list)]
        draw.sprinkle(values, wrong, 2 / max(len(values), 1))
    return vars(a)


def _example() -> Values:
    a = _empty(3, 4, 16, 3, 4)
    a.stop_flags[:], a.seq_lens_this_time[:], a.encoder_block_lens[:] = False, 1, 1
    a.seq_lens_decoder, a.used_list_len = i32([9, 4, 5]), i32([2, 0, 1])
    a.block_tables = i32([[0, 10, 11, -1], [1, -1, -1, -1], [2, 12, -1, -1]])
    a.ori_seq_lens_encoder[:], a.step_idx[0], a.next_tokens[0], a.first_token_ids[0] = 3, 7, 57, 31
    a.input_ids[0, :3], a.pre_ids[0, :7] = [57, 32, 33], [33, 51, 52, 53, 54, 55, 56]
    return vars(a)


def _edges() -> Iterator[Edge]:
    tables = [[0, -1, -1, -1], [1, 11, -1, -1], [2, 12, -1, -1]]
    known = {"block_tables": tables, "is_block_step": [1, 0, 0], "free_list_len": [1]}
    yield Edge("the largest holder is parked", _example(), known)
    later = _example() | RECORDS[0].expect(_example()) | {"stop_flags": flags(1, 1, 1)}
    tables = [[0, 12, 11, 10], [1, -1, -1, -1], [2, -1, -1, -1]]
    text = [[31, 32, 33, *range(51, 58), *[0] * 6], [0] * 16, [0] * 16]
    yield Edge("and later restarted", later, {"block_tables": tables, "input_ids": text})
    yield Edge("nothing to reclaim", _example() | {"used_list_len": i32([0, 0, 0])})
    yield Edge("past the table", _example() | {"seq_lens_decoder": i32([9, 4, 16])})
    yield Edge("a restart is too long", later | {"step_idx": i64([14, 0, 0])})


class _Engine:
    """The host's part of the decoding loop, with a made-up model."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.rows, block_size, self.entries = draw.integer(3, 8), draw.integer(1, 3), 6
        self.width = self.entries * block_size
        # One request always fits, and few fit together. A smaller pool could leave a row needy
        # with nobody to park.
        self.pool = list(range(max(self.entries, self.rows) + draw.integer(0, 3)))
        self.state = _empty(self.rows, self.entries + 1, self.width, 0, block_size)
        self.state.free_list, self.state.free_list_len[0] = i32(self.pool), len(self.pool)
        self.texts: dict[int, list[int]] = {}

    def admit(self, row: int) -> None:
        a = self.state
        prompt = self.draw.integers(0, 99, self.draw.integer(1, a.block_size)).tolist()
        self.texts[row] = prompt
        a.input_ids[row, : len(prompt)], a.first_token_ids[row] = prompt, prompt[0]
        a.seq_lens_this_time[row] = a.seq_lens_encoder[row] = len(prompt)
        a.ori_seq_lens_encoder[row], a.seq_lens_decoder[row], a.step_idx[row] = len(prompt), 0, 0
        a.block_tables[row, 0], a.encoder_block_lens[row] = 1000 + row, 1
        a.stop_flags[row], a.pre_ids[row] = False, -1

    def decode(self, row: int) -> None:
        a, text = self.state, self.texts[row]
        cached, fed = a.seq_lens_decoder[row], a.seq_lens_this_time[row]
        require(a.input_ids[row, :fed].tolist() == text[cached:], f"row {row} lost its text")
        blocks = a.block_tables[row, : (len(text) - 1) // a.block_size + 1]
        require((blocks >= 0).all(), f"row {row} runs without its blocks")
        a.pre_ids[row, a.step_idx[row]] = text[-1]
        text.append(self.draw.integer(100, 999))
        a.input_ids[row, 0] = a.next_tokens[row] = text[-1]
        a.step_idx[row] += 1
        ends = a.stop_flags[row] = len(text) >= self.width or self.draw.chance(0.03)
        a.seq_lens_this_time[row], a.seq_lens_encoder[row] = not ends, 0
        a.seq_lens_decoder[row] = 0 if ends else cached + fed
        if ends:
            del self.texts[row]

    def check_pool(self) -> None:
        a = self.state
        held = a.block_tables[:, 1:].ravel()
        found = sorted([*held[held >= 0].tolist(), *a.free_list[: a.free_list_len[0]].tolist()])
        require(found == self.pool, f"a block is lost or held twice: {found}")


def block_conservation(probe: Probe, draw: Draw) -> None:
    """As requests come and go, every block is in one place, and every request ends intact."""
    engine = _Engine(draw)
    for step in range(engine.rows * engine.width + 100):
        for row in range(engine.rows):
            if row not in engine.texts and (step == 0 or (step < 12 and draw.chance(0.3))):
                engine.admit(row)
        if not engine.texts:
            return
        for row in np.flatnonzero(~engine.state.stop_flags).tolist():
            engine.decode(row)
        vars(engine.state).update(probe.check(vars(engine.state)))
        engine.check_pool()
    require(not engine.texts, f"rows {list(engine.texts)} never finished")


RECORDS = (
    fastdeploy_record(
        "step_paddle",
        step_paddle,
        _generate,
        _example,
        edges=_edges,
        errors=({"block_size": 0},),
        free_length=("seq_lens_this_time", "free_list"),
        properties=(block_conservation,),
    ),
)
