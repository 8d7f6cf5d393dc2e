#include <algorithm>

#include "backends/cpu/scalar/kernels.h"
#include "rules/slots.h"

namespace fastgen::cpu::scalar {
namespace {

struct Match {
  int64_t length = 0;
  const int64_t* following = nullptr;
  int64_t available = 0;
};

// One pass serves every n-gram size: the leftmost of the longest matches with the tokens that end
// at `newest` replaces `best`, if it is longer.
void search(const int64_t* text, int64_t count, const int64_t* newest, int64_t longest,
            Match& best) {
  for (int64_t end = 0; end + 1 < count && best.length < longest; ++end) {
    const int64_t most = std::min(longest, end + 1);
    int64_t length = 0;
    while (length < most && text[end - length] == newest[-length]) ++length;
    if (length > best.length) best = {length, text + end + 1, count - end - 1};
  }
}

// Returns the number of tokens drafted.
int64_t draft(const NgramMatch& op, int64_t row, int64_t budget) {
  const int64_t step = op.step_idx[row];
  if (step < 0 || step >= op.pre_ids.dim(1) || op.max_dec_len[row] <= step) return 0;
  const int64_t limit = std::min({int64_t{op.draft_token_num[row]}, op.max_dec_len[row] - step - 1,
                                  budget, op.draft_tokens.dim(1) - 1});
  if (limit <= 0) return 0;
  const int64_t* const history = op.pre_ids.row(row);
  const int64_t prompt = rules::clamp_length(op.input_ids_len[row], op.input_ids.dim(1));
  const int64_t longest = std::min(op.max_ngram_size, step);
  Match match;
  search(op.input_ids.row(row), prompt, history + step, longest, match);
  search(history, step, history + step, longest, match);
  const int64_t count = std::min(limit, match.available);
  std::copy_n(match.following, count, op.draft_tokens.row(row) + 1);
  return count;
}

}  // namespace

// One thread: each row's budget depends on the drafts before it.
void run(const NgramMatch& op) {
  const int64_t rows = op.seq_lens_this_time.dim(0);
  int64_t used = 0;
  for (int64_t row = 0; row < rows; ++row) {
    used += op.seq_lens_encoder[row] > 0 || op.seq_lens_decoder[row] != 0;
  }
  for (int64_t row = 0; row < rows; ++row) {
    int32_t& this_time = op.seq_lens_this_time[row];
    if (op.seq_lens_encoder[row] > 0) {
      used += this_time;
    } else if (op.seq_lens_decoder[row] == 0) {
      this_time = 0;
    } else {
      const int64_t budget = NgramMatch::kBudget - used;
      const int64_t drafted = budget > 1 ? draft(op, row, budget) : 0;
      this_time = static_cast<int32_t>(1 + drafted);
      used += drafted;
    }
  }
}

}  // namespace fastgen::cpu::scalar
