// Every op. Adding one here registers it with Paddle and with the array binding.
#pragma once

#include "ops/activation.h"
#include "ops/advance_slots.h"
#include "ops/embedding.h"
#include "ops/gather_tokens.h"
#include "ops/get_token_penalty.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/paged_attention.h"
#include "ops/rotary_embedding.h"
#include "ops/sample.h"

namespace fastgen {

template <class... Ops>
struct OpList {
  static constexpr size_t kCount = sizeof...(Ops);
};

// clang-format off
using AllOps = OpList<
    Activation,
    AdvanceSlots,
    Embedding,
    GatherTokens,
    GetTokenPenalty,
    LayerNorm,
    Linear,
    PackWeight,
    PagedAttention,
    ProcessLogits,
    RmsNorm,
    RotaryEmbedding,
    Sample>;
// clang-format on

}  // namespace fastgen
