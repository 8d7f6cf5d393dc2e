"""One record per op. The fields of `Record` say what a new op must supply."""

from fastgen.testing.records import (
    advance_slots,
    attention,
    packed_weights,
    penalties,
    quantized_weights,
    row_ops,
    sampler,
)

_MODULES = (
    sampler,
    advance_slots,
    penalties,
    packed_weights,
    quantized_weights,
    row_ops,
    attention,
)

RECORDS = {record.name: record for module in _MODULES for record in module.RECORDS}
