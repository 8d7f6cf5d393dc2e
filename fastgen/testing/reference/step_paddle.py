"""The five phases of `step_paddle`, from docs/fastdeploy-ops.md."""

import numpy as np

from fastgen.testing.record import Given, Refused


def step_paddle(a: Given) -> None:
    rows = len(a.seq_lens_this_time)
    _insist(0 <= a.free_list_len[0] <= len(a.free_list) and 0 <= a.step_lens[0] <= rows)
    most = -(-a.pre_ids.shape[1] // a.block_size)
    needy = _collect(a, rows)
    _park(a, rows, needy, most)
    for row, entry in needy.items():
        if not a.stop_flags[row]:
            a.block_tables[row, entry] = _pop(a)
            a.used_list_len[row] += 1
    for index, row in enumerate(_choose(a, rows, most)):
        a.recover_block_list[index] = row
        _restart(a, row)
    a.need_block_list[:rows] = -1
    a.recover_lens[0] = a.need_block_len[0] = 0


def _insist(condition: object) -> None:
    if not condition:
        raise Refused


def _pool_entries(a: Given, row: int) -> range:
    first, count = int(a.encoder_block_lens[row]), int(a.used_list_len[row])
    _insist(0 <= first <= a.block_tables.shape[1] - count)
    return range(first, first + count)


def _pop(a: Given) -> int:
    a.free_list_len[0] -= 1
    return int(a.free_list[a.free_list_len[0]])


def _release(a: Given, row: int) -> None:
    for entry in _pool_entries(a, row):
        _insist(a.free_list_len[0] < len(a.free_list))
        a.free_list[a.free_list_len[0]] = a.block_tables[row, entry]
        a.free_list_len[0] += 1
        a.block_tables[row, entry] = -1


def _collect(a: Given, rows: int) -> dict[int, int]:
    """Returns each needy row's table entry."""
    needy = {}
    for row in range(rows):
        if a.stop_flags[row] and not a.is_block_step[row]:
            a.first_token_ids[row] = -1
            if a.used_list_len[row] > 0:
                _release(a, row)
                a.used_list_len[row] = a.encoder_block_lens[row] = 0
        elif a.seq_lens_this_time[row]:
            entry = int(a.seq_lens_decoder[row]) // a.block_size
            _insist(0 <= entry < a.block_tables.shape[1])
            if a.block_tables[row, entry] == -1:
                needy[row] = entry
    return needy


def _park(a: Given, rows: int, needy: dict[int, int], most: int) -> None:
    held = a.used_list_len[:rows].tolist()
    holders = np.flatnonzero(~a.is_block_step[:rows] & (a.used_list_len[:rows] > 0)).tolist()
    for row in sorted(holders, key=lambda row: (held[row] == most, -held[row], row)):
        if len(needy) <= a.free_list_len[0]:
            return
        _release(a, row)
        _insist(a.step_lens[0] < rows)
        a.step_block_list[a.step_lens[0]] = row
        a.step_lens[0] += 1
        a.stop_flags[row] = a.is_block_step[row] = True
        a.seq_lens_this_time[row] = a.seq_lens_decoder[row] = 0
        needy.pop(row, None)
    _insist(len(needy) <= a.free_list_len[0])


def _choose(a: Given, rows: int, most: int) -> list[int]:
    chosen, unpromised = [], int(a.free_list_len[0])
    while a.step_lens[0]:
        row = int(a.step_block_list[a.step_lens[0] - 1])
        _insist(0 <= row < rows and a.is_block_step[row] and a.stop_flags[row])
        wanted = max(min(int(a.used_list_len[row]) + 1, most - int(a.encoder_block_lens[row])), 0)
        if wanted > unpromised:
            break
        unpromised -= wanted
        a.step_lens[0] -= 1
        a.step_block_list[a.step_lens[0]] = -1
        a.is_block_step[row], a.used_list_len[row] = False, wanted
        chosen.append(row)
    return chosen


def _restart(a: Given, row: int) -> None:
    prompt, step = int(a.ori_seq_lens_encoder[row]), int(a.step_idx[row])
    length = prompt + step
    _insist(prompt >= 1 and 0 <= step <= a.pre_ids.shape[1] and length <= a.input_ids.shape[1])
    for entry in _pool_entries(a, row):
        a.block_tables[row, entry] = _pop(a)
    a.seq_lens_this_time[row] = a.seq_lens_encoder[row] = length
    a.stop_flags[row] = False
    a.input_ids[row, length - 1] = a.next_tokens[row]
    a.input_ids[row, 0] = a.first_token_ids[row]
    a.input_ids[row, prompt : length - 1] = a.pre_ids[row, 1:step]
