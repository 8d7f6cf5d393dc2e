// Records a thread's CPU op calls, so that a decode step replays in one native call, as a CUDA
// graph does. A recording keeps alive every tensor that its calls touch.
#pragma once

#include <memory>
#include <vector>

#include "core/context.h"
#include "core/schema.h"
#include "paddle/phi/api/include/api.h"
#include "paddle/phi/core/dense_tensor.h"

namespace fastgen {

class Recording {
 public:
  void add(KernelFunction kernel, const OpStorage& op) { calls_.push_back({kernel, op}); }

  void keep(const paddle::Tensor& tensor) {
    const Memory& memory = memory_of(tensor);
    for (const paddle::Tensor& buffer : buffers_) {
      if (memory_of(buffer) == memory) return;
    }
    kept_.push_back(memory);
  }

  // Reuses the memory of an earlier output that nobody holds any more. Replays run in the same
  // order, so it is dead by then too, and a model's layers share a few warm buffers.
  paddle::Tensor output(const std::vector<int64_t>& shape, paddle::DataType dtype) {
    for (const paddle::Tensor& buffer : buffers_) {
      if (memory_of(buffer).use_count() == 1 && buffer.dtype() == dtype &&
          buffer.shape() == shape) {
        return alias(buffer);
      }
    }
    return alias(
        buffers_.emplace_back(paddle::experimental::empty(shape, dtype, paddle::CPUPlace())));
  }

  void replay() const {
    for (const Call& call : calls_) call.kernel(&call.op, Context{});
  }

 private:
  using Memory = std::shared_ptr<phi::Allocation>;
  struct Call {
    KernelFunction kernel;
    OpStorage op;
  };

  static const phi::DenseTensor& dense(const paddle::Tensor& tensor) {
    return *static_cast<const phi::DenseTensor*>(tensor.impl().get());
  }
  static const Memory& memory_of(const paddle::Tensor& tensor) { return dense(tensor).Holder(); }
  static paddle::Tensor alias(const paddle::Tensor& tensor) {
    return paddle::Tensor(std::make_shared<phi::DenseTensor>(dense(tensor)));
  }

  std::vector<Call> calls_;
  std::vector<paddle::Tensor> buffers_;
  std::vector<Memory> kept_;
};

}  // namespace fastgen
