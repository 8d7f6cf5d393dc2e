// A block per row turns its biases, bans and penalties into hidden bits and a list of new values.
#include "backends/cuda/sampler/edit_table.h"
#include "backends/cuda/sampler/edits.h"
#include "ops/token_lists.h"
#include "rules/penalty.h"

namespace fastgen::cuda {
namespace {

constexpr int kEditThreads = 512;

struct EditorShared {
  Block block;
  int count;
};

class RowEditor {
 public:
  FASTGEN_DEVICE RowEditor(const LogitsProcessing& op, const Rows& rows)
      : op_(op),
        rows_(rows),
        row_(blockIdx.x),
        slot_(op.slot_of(row_)),
        hidden_(rows.part<unsigned>(row_, rows.layout.hidden)) {}

  FASTGEN_DEVICE EditSummary run() {
    for (int word = thread(); word < divide_up(rows_.vocab, 32); word += threads()) {
      const bool listed = word < op_.allowed_mask.dim(1);
      hidden_[word] = listed ? ~op_.allowed_mask.row(row_)[word] : -op_.allowed_mask.present();
    }
    if (!read_settings(op_, row_, s_)) return {0, kMinusInfinityKey};
    EditorShared& shared = shared_memory<EditorShared>();
    history_ = op_.history.row(slot_);
    length_ = length_without_padding(shared.block);
    const int64_t start = rules::has_penalty(s_) ? rules::penalty_start(s_, length_) : length_;
    const int64_t most_ids = larger<int64_t>(length_ - start, 0) + op_.bias_ids.dim(1);
    const EditTable table(rows_.part<EditEntry>(row_, rows_.layout.table),
                          smaller<int64_t>(most_ids, rows_.vocab));
    table.clear();
    if (thread() == 0) shared.count = 0;
    __syncthreads();

    apply_bans();
    each_id(history_, start, length_, [&](int id, int64_t index) {
      index < s_.prompt_len ? table.add_prompt_use(id) : table.add_output_use(id);
    });
    each_id(op_.bias_ids.row(slot_), 0, op_.bias_ids.dim(1),
            [&](int id, int64_t column) { table.add_bias(id, column); });
    __syncthreads();

    int max_key = kMinusInfinityKey;
    table.each([&](const EditEntry& entry, int64_t) {
      const float value = edited_value(entry);
      max_key = larger(max_key, key_or_nan(value));
      rows_.part<Rank>(row_, rows_.layout.edited)[atomicAdd(&shared.count, 1)] =
          rank_of(value, entry.id);
    });
    max_key = shared.block.max(max_key);
    return {shared.count, max_key};
  }

 private:
  template <class Visit>
  FASTGEN_DEVICE void each_id(const int64_t* ids, int64_t begin, int64_t end, Visit&& visit) const {
    each_id_in(rows_.vocab, ids, begin, end, visit);
  }

  FASTGEN_DEVICE int64_t length_without_padding(Block& block) const {
    int64_t length = s_.history_len - thread();
    while (length > 0 && history_[length - 1] < 0) length -= threads();
    return block.max(larger<int64_t>(length, 0));
  }

  // Returns whether the token was hidden already.
  FASTGEN_DEVICE bool hide(int id) const {
    return atomicOr(&hidden_[id / 32], 1u << id % 32) >> id % 32 & 1;
  }

  FASTGEN_DEVICE void apply_bans() const {
    const auto ban = [&](int id, int64_t) { hide(id); };
    each_id(op_.banned_ids.row(slot_), 0, op_.banned_ids.dim(1), ban);
    if (s_.position < s_.min_tokens) each_id(op_.end_ids.row(slot_), 0, op_.end_ids.dim(1), ban);
    const int64_t width = op_.banned_sequences.dim(2);
    for (int64_t index = thread(); index < op_.banned_sequences.dim(1); index += threads()) {
      const int64_t* const banned = op_.banned_sequences.row(slot_) + index * width;
      const int64_t last = length_before_padding(banned, width) - 1;
      if (last >= 0 && rules::in_vocabulary(banned[last], rows_.vocab) &&
          ends_with(history_, length_, banned, last)) {
        hide(banned[last]);
      }
    }
    const int64_t prefix = s_.no_repeat_ngram_size - 1;
    if (prefix < 0 || prefix >= length_) return;
    each_id(history_, prefix, length_, [&](int id, int64_t next) {
      if (ends_with(history_, length_, history_ + next - prefix, prefix)) hide(id);
    });
  }

  FASTGEN_DEVICE float edited_value(const EditEntry& entry) const {
    float value = Floats(op_.logits, row_)[entry.id];
    for (int column = entry.first_bias; column <= entry.last_bias; ++column) {
      if (op_.bias_ids.row(slot_)[column] != entry.id) continue;
      value = rules::add_bias(value, op_.bias_values.row(slot_)[column]);
    }
    if (hide(entry.id)) value = -rules::infinity();
    if (entry.uses > 0) value = rules::penalize_repetition(value, s_.repetition_penalty);
    if (entry.uses < 2) return value;
    return rules::penalize_count(value, entry.uses / 2, s_.frequency_penalty, s_.presence_penalty);
  }

  const LogitsProcessing& op_;
  const Rows& rows_;
  const int64_t row_, slot_;
  unsigned* const hidden_;
  rules::SamplerSettings s_;
  const int64_t* history_;
  int64_t length_;
};

__global__ void __launch_bounds__(kEditThreads)
    edit_kernel(const LogitsProcessing __grid_constant__ op, const Rows __grid_constant__ rows) {
  const EditSummary summary = RowEditor(op, rows).run();
  if (thread() == 0) *rows.part<EditSummary>(blockIdx.x, 0) = summary;
}

char* workspace_of(const char* name, const LogitsProcessing& op, int64_t bytes,
                   const Context& context) {
  if (!op.workspace.present()) return static_cast<char*>(context.scratch(bytes));
  if (op.workspace.size() < bytes) {
    fail(name, "workspace must hold %lld bytes (see sample_workspace_size), got %lld",
         (long long)bytes, (long long)op.workspace.size());
  }
  char* const start = static_cast<char*>(op.workspace.data);
  return start + -reinterpret_cast<uintptr_t>(start) % sizeof(Rank);
}

}  // namespace

Rows edit_and_scan(const char* name, const LogitsProcessing& op, const Context& context) {
  const int64_t count = op.logits.dim(0), edits = op.history.dim(1) + op.bias_ids.dim(1);
  EditTable::check_size(name, op.vocab(), edits);
  const bool has_edits = edits > 0 || op.banned_ids.present() || op.banned_sequences.present() ||
                         op.end_ids.present() || op.allowed_mask.present();
  const WorkspaceLayout layout(op.vocab(), edits);
  const Rows rows{op.logits, int(op.vocab()), false,
                  has_edits, layout,          workspace_of(name, op, layout.bytes(count), context)};
  if (has_edits) {
    const int threads = threads_for(larger(edits, op.vocab() / 128), kEditThreads);
    launch(edit_kernel, {count, threads, sizeof(EditorShared)}, context, op, rows);
  }
  scan(rows, context);
  return rows;
}

}  // namespace fastgen::cuda
