// From a padded batch to packed tokens, and from packed hidden states to a row per slot.
#pragma once

#include "core/schema.h"
#include "rules/slots.h"

namespace fastgen {

// Packs the first seq_len ids of each row. A kernel first finds the lowest row for which agrees()
// is false; if there is one it writes nothing, and its host calls refuse(). Otherwise it calls
// write_offsets() for each row from 0 to B inclusive, and write_token() for each token.
struct GetPaddingOffset : OpBase {
  static constexpr const char* kName = "get_padding_offset";
  View<const int64_t> input_ids;
  View<const int32_t> cum_offsets, seq_len;
  PerRow<int64_t> token_num{-1};  // for the host alone; kernels use x_remove_padding's length
  View<int64_t> x_remove_padding;
  View<int32_t> cum_offsets_out, padding_offset, cu_seqlens_q, cu_seqlens_k;

  void describe(Fields& f) {
    f.in("input_ids", input_ids, "B+,*");
    f.in("cum_offsets", cum_offsets, "B+");
    f.per_row("token_num", token_num, "1").host();
    f.in("seq_len", seq_len, "B");
    f.out("x_remove_padding", x_remove_padding, "N");
    f.out("cum_offsets_out", cum_offsets_out, "B");
    f.out("padding_offset", padding_offset, "N");
    f.out("cu_seqlens_q", cu_seqlens_q, "C");
    f.out("cu_seqlens_k", cu_seqlens_k, "C");
  }

  void derive(Dims& dims) const {
    const Tensor& given = token_num.values;
    if (!given.present() || (given.data && given.size() == 1)) dims["N"] = token_num[0];
    if (dims["B"] != Dims::kUnknown) dims["C"] = dims["B"] + 1;
  }

  void check() const {
    const rules::Int64 room = rows() * input_ids.dim(1), most = room < INT32_MAX ? room : INT32_MAX;
    if (token_num[0] < 0 || token_num[0] > most) {
      fail(kName, "token_num must be the sum of seq_len, from 0 to %lld, got %lld", most,
           rules::Int64{token_num[0]});
    }
  }

  [[noreturn]] void refuse(rules::Int64 row) const {
    fail(kName,
         "seq_len must be from 0 to L=%lld, cum_offsets the running sum of L - seq_len, and "
         "token_num=%lld the sum of seq_len, but they disagree at row %lld",
         rules::Int64{input_ids.dim(1)}, rules::Int64{x_remove_padding.dim(0)}, row);
  }

  FASTGEN_INLINE int64_t rows() const { return seq_len.dim(0); }
  FASTGEN_INLINE int64_t padding_before(int64_t row) const {
    return row ? cum_offsets[row - 1] : 0;
  }
  FASTGEN_INLINE int64_t start_of(int64_t row) const {
    return row * input_ids.dim(1) - padding_before(row);
  }

  FASTGEN_INLINE bool agrees(int64_t row) const {
    return rules::padding_agrees(seq_len[row], padding_before(row), cum_offsets[row],
                                 input_ids.dim(1)) &&
           (row + 1 < rows() || start_of(rows()) == x_remove_padding.dim(0));
  }

  FASTGEN_INLINE void write_offsets(int64_t row) const {
    cu_seqlens_q[row] = cu_seqlens_k[row] = static_cast<int32_t>(start_of(row));
    if (row < rows()) cum_offsets_out[row] = static_cast<int32_t>(padding_before(row));
  }

  FASTGEN_INLINE void write_token(int64_t row, int64_t column) const {
    const int64_t position = start_of(row) + column;
    x_remove_padding[position] = input_ids.row(row)[column];
    padding_offset[position] = static_cast<int32_t>(padding_before(row));
  }
};

// Row r of `out` is row source_of(r) of `tmp_out`, or zeros where that is -1.
struct RebuildPadding : OpBase {
  static constexpr const char* kName = "rebuild_padding";
  Tensor tmp_out, out;
  View<const int32_t> cu_seqlens_q, seq_len_this_time, seq_lens_decoder, seq_lens_encoder;
  View<const int32_t> output_padding_offset;
  int64_t max_input_length = 0;

  void describe(Fields& f) {
    f.in("tmp_out", tmp_out, "*,D", kFloatT);
    f.in("cu_seqlens_q", cu_seqlens_q, "C");
    f.in("seq_len_this_time", seq_len_this_time, "B+");
    f.in("seq_lens_decoder", seq_lens_decoder, "B+");
    f.in("seq_lens_encoder", seq_lens_encoder, "B+");
    f.in("output_padding_offset", output_padding_offset, "M").optional();
    f.scalar("max_input_length", max_input_length);
    f.out("out", out, "M,D", kFloatT);
  }

  void derive(Dims& dims) const {
    if (dims["C"] > 0) dims["B"] = dims["C"] - 1;
    if (!output_padding_offset.present()) dims["M"] = dims["B"];
  }

  void check() const {
    if (cu_seqlens_q.size() == 0) fail(kName, "cu_seqlens_q must have B + 1 entries, got none");
    if (output_padding_offset.present() && max_input_length < 1) {
      fail(kName, "max_input_length must be positive, got %lld", rules::Int64{max_input_length});
    }
  }

  FASTGEN_INLINE int64_t source_of(int64_t row) const {
    int64_t slot = row, offset = 0;
    if (output_padding_offset.present()) {
      const int64_t padded = row + output_padding_offset[row];
      slot = rules::table_column(padded, max_input_length, cu_seqlens_q.dim(0) - 1);
      if (slot < 0) return -1;
      offset = padded % max_input_length;
    }
    return rules::packed_row(cu_seqlens_q[slot], offset, seq_len_this_time[slot],
                             seq_lens_decoder[slot], seq_lens_encoder[slot], tmp_out.dim(0));
  }
};

}  // namespace fastgen
