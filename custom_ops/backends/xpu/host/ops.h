// The ops that have XPU kernels. The composite back end serves the others.
#pragma once

#include "backends/xpu/host/call.h"
#include "ops/advance_slots.h"
#include "ops/get_token_penalty.h"
#include "ops/get_token_penalty_multi_scores.h"
#include "ops/padding.h"
#include "ops/probabilities.h"
#include "ops/sample.h"
#include "ops/set_stop_value_multi_ends.h"
#include "ops/set_value_by_flags_and_idx.h"
#include "ops/step_paddle.h"
#include "ops/update_inputs.h"

namespace fastgen::xpu {

void run(const AdvanceSlots& op, const Call& call);
void run(const GetPaddingOffset& op, const Call& call);
void run(const GetTokenPenalty& op, const Call& call);
void run(const GetTokenPenaltyMultiScores& op, const Call& call);
void run(const ProcessLogits& op, const Call& call);
void run(const Sample& op, const Call& call);
void run(const SetStopValueMultiEnds& op, const Call& call);
void run(const SetValueByFlagsAndIdx& op, const Call& call);
void run(const StepPaddle& op, const Call& call);
void run(const TopPSampling& op, const Call& call);
void run(const UpdateInputs& op, const Call& call);

template <class Op>
constexpr Kernel kernel_of() {
  return {Op::kName, [](const void* op, const Context& context) {
            run(*static_cast<const Op*>(op), Call(Op::kName, context));
          }};
}

inline constexpr Kernel kKernels[] = {kernel_of<AdvanceSlots>(),
                                      kernel_of<GetPaddingOffset>(),
                                      kernel_of<GetTokenPenalty>(),
                                      kernel_of<GetTokenPenaltyMultiScores>(),
                                      kernel_of<ProcessLogits>(),
                                      kernel_of<Sample>(),
                                      kernel_of<SetStopValueMultiEnds>(),
                                      kernel_of<SetValueByFlagsAndIdx>(),
                                      kernel_of<StepPaddle>(),
                                      kernel_of<TopPSampling>(),
                                      kernel_of<UpdateInputs>()};

}  // namespace fastgen::xpu
