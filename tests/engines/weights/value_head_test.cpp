#include <ATen/ops/eye.h>
#include <ATen/ops/full.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engines/hub/tiny_model.h"
#include "engines/model/families/families.h"
#include "engines/ops/linear.h"
#include "engines/weights/model_weights.h"
#include "tests/helpers/use_kernels.h"

namespace troupe::testing {
namespace {

TEST_CASE("in bf16, a value head is not rounded") {
  const UseKernels use(GENERATE(supported_kernels().front(), std::string("plain")));
  const ModelLayout layout(read_architecture(tiny_model()), Head::value);
  constexpr float finer_than_bf16 = 1.0F + 1.0F / 4096;
  const auto reader = [&](const TensorSlot& slot) { return at::full(slot.shape, slot.is_bias ? 0 : finer_than_bf16); };
  const LinearWeights head =
      read_module(layout.modules[layout.head], reader, {.dtype = ComputeType::bf16}, Keep::compute);
  const at::Tensor first_input = at::eye(layout.architecture.hidden_size).slice(0, 0, 1);
  REQUIRE(linear(first_input, head).item<float>() == finer_than_bf16);
}

}  // namespace
}  // namespace troupe::testing
