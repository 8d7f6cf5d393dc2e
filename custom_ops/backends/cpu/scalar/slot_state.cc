// The FastDeploy-compatible bookkeeping. One thread: a row takes nanoseconds.
#include "backends/cpu/scalar/kernels.h"

namespace fastgen::cpu::scalar {
namespace {

template <class Op>
void update_rows(const Op& op) {
  for (int64_t row = 0; row < op.rows(); ++row) op.update_row(row);
}

template <class Op>
void update_rows_and_flag(const Op& op) {
  int64_t done = 0;
  for (int64_t row = 0; row < op.rows(); ++row) done += op.update_row(row);
  op.not_need_stop[0] = op.keeps_running(done);
}

}  // namespace

void run(const RecoverDecodeTask& op) { update_rows(op); }
void run(const SetStopValueMultiEnds& op) { update_rows(op); }
void run(const SetValueByFlagsAndIdx& op) { update_rows(op); }
void run(const UpdateInputs& op) { update_rows_and_flag(op); }
void run(const UpdateInputsV1& op) { update_rows_and_flag(op); }

void run(const StepPaddle& op) {
  const StepPaddle::Plan plan = op.plan();
  if (plan.fault) StepPaddle::refuse(plan.fault, plan.row);
  op.apply(plan);
}

}  // namespace fastgen::cpu::scalar
