#include "backends/cuda/floats.h"
#include "backends/cuda/kernels.h"

namespace fastgen::cuda {
namespace {

// Gives the first row that disagrees, or B.
__global__ void check_rows_kernel(const GetPaddingOffset __grid_constant__ op, int64_t* first_bad) {
  int64_t row = thread();
  while (row < op.rows() && op.agrees(row)) row += threads();
  row = -shared_memory<Block>().max(-row);
  if (thread() == 0) *first_bad = smaller(row, op.rows());
}

__global__ void pack_kernel(const GetPaddingOffset __grid_constant__ op) {
  const int64_t row = blockIdx.x;
  if (thread() == 0) op.write_offsets(row);
  if (row == op.rows()) return;
  for (int64_t column = thread(); column < op.seq_len[row]; column += threads()) {
    op.write_token(row, column);
  }
}

__global__ void rebuild_kernel(const RebuildPadding __grid_constant__ op) {
  const int64_t width = op.out.dim(1);
  const PackPlace place(width);
  if (place.column >= width) return;
  const int64_t source = op.source_of(place.row);
  const Pack pack = source < 0 ? Pack{} : Floats(op.tmp_out, source).load(place.column, width);
  Floats(op.out, place.row).store(place.column, width, pack);
}

}  // namespace

void run(const GetPaddingOffset& op, const Context& context) {
  int64_t* const first_bad = static_cast<int64_t*>(context.scratch(sizeof(int64_t)));
  launch(check_rows_kernel, {1, threads_for(op.rows(), 256), sizeof(Block)}, context, op,
         first_bad);
  if (const int64_t row = read_back(first_bad, context); row < op.rows()) op.refuse(row);
  launch(pack_kernel, {op.rows() + 1, threads_for(op.input_ids.dim(1), 256)}, context, op);
}

void run(const RebuildPadding& op, const Context& context) {
  launch(rebuild_kernel, pack_per_thread(op.out.dim(0), op.out.dim(1)), context, op);
}

}  // namespace fastgen::cuda
