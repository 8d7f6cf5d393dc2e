// The step updates. What happens to a slot is in the op's header.
#include "backends/cuda/device.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

__global__ void advance_kernel(const AdvanceSlots __grid_constant__ op) {
  if (grid_thread() < op.tokens.dim(0)) op.advance_run(grid_thread());
}

__global__ void gather_kernel(const GatherTokens __grid_constant__ op) {
  if (grid_thread() < op.ids.dim(0)) op.ids[grid_thread()] = op.token_at(grid_thread());
}

template <class Op>
__global__ void update_kernel(const Op __grid_constant__ op) {
  if (grid_thread() < op.rows()) op.update_row(grid_thread());
}

template <class Op>
__global__ void update_and_count_kernel(const Op __grid_constant__ op, Bool* keeps_running) {
  UInt64 done = 0;
  for (int64_t row = thread(); row < op.rows(); row += threads()) done += op.update_row(row);
  done = shared_memory<Block>().sum(done);
  if (thread() == 0) *keeps_running = op.keeps_running(done);
}

// One thread: each phase depends on the order of the rows.
__global__ void step_kernel(const StepPaddle __grid_constant__ op, StepPaddle::Plan* outcome) {
  const StepPaddle::Plan plan = *outcome = op.plan();
  if (!plan.fault) op.apply(plan);
}

template <class Op>
void update_rows(const Op& op, const Context& context) {
  launch(update_kernel<Op>, thread_per_item(op.rows()), context, op);
}

template <class Op>
void update_rows_and_flag(const Op& op, const Context& context) {
  Bool* const flag = static_cast<Bool*>(context.scratch(sizeof(Bool)));
  launch(update_and_count_kernel<Op>, {1, threads_for(op.rows(), 256), sizeof(Block)}, context, op,
         flag);
  op.not_need_stop[0] = read_back(flag, context);
}

}  // namespace

void run(const AdvanceSlots& op, const Context& context) {
  launch(advance_kernel, thread_per_item(op.tokens.dim(0)), context, op);
}

void run(const GatherTokens& op, const Context& context) {
  launch(gather_kernel, thread_per_item(op.ids.dim(0)), context, op);
}

void run(const RecoverDecodeTask& op, const Context& context) { update_rows(op, context); }
void run(const SetStopValueMultiEnds& op, const Context& context) { update_rows(op, context); }
void run(const SetValueByFlagsAndIdx& op, const Context& context) { update_rows(op, context); }
void run(const UpdateInputs& op, const Context& context) { update_rows_and_flag(op, context); }
void run(const UpdateInputsV1& op, const Context& context) { update_rows_and_flag(op, context); }

void run(const StepPaddle& op, const Context& context) {
  auto* const outcome = static_cast<StepPaddle::Plan*>(context.scratch(sizeof(StepPaddle::Plan)));
  launch(step_kernel, {1, 1}, context, op, outcome);
  const StepPaddle::Plan plan = read_back(outcome, context);
  if (plan.fault) StepPaddle::refuse(plan.fault, plan.row);
}

}  // namespace fastgen::cuda
