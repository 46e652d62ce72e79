#include "engines/ops/checks/checks.h"

#include <c10/util/ScopeExit.h>

#include <cstdlib>

#include "engines/ops/tensor_options.h"
#include "tests/engines/devices/engine_cases.h"
#include "tests/engines/devices/tested_devices.h"

namespace troupe {
namespace {

TEMPLATE_TEST_CASE("Every fused operation passes its check, at real sizes too", "", testing::OnCuda) {
  const Placement placement = testing::placement_or_skip<TestType>(GENERATE(ComputeType::fp32, ComputeType::bf16));
  const std::vector<CheckResult> results = check_operations(placement, GENERATE(CheckDepth::quick, CheckDepth::real));
  CHECK(results.size() == (placement.dtype == ComputeType::bf16 ? 10 : 8));  // Fewer without nvcc or FlashInfer.
  for (const CheckResult& result : results) {
    CAPTURE(result.operation, result.failure);
    CHECK(result.failure.empty());
  }
}

TEST_CASE("An engine does not use a kernel that disagrees with its reference, and uses the others") {
  const TrainingEngineSettings settings{.model = testing::fusable_model("qwen3")};
  const auto expected = testing::gradient_of(settings, testing::batch_of(), *testing::loss_for());

  const testing::UseKernels plain("plain");
  testing::HostBackend backend;
  backend.kernels.activation = [](const cuda::ActivationArgs& args, cuda::Queue queue) {
    cuda::ActivationArgs wrong = args;
    if (args.kind == Activation::swiglu && args.d_output != nullptr) wrong.kind = Activation::geglu_tanh;
    cuda::host::launchers().activation(wrong, queue);
  };
  backend.kernels.draw = [](const cuda::DrawArgs&, cuda::Queue) { throw std::runtime_error("no kernel image"); };
  testing::check_gradients_match(*testing::gradient_of(settings, testing::batch_of(), *testing::loss_for()), *expected);
  const at::TensorOptions options = tensor_options({});
  CHECK(cuda::backend_for(cuda::Fused::activation, options) == nullptr);
  CHECK(cuda::backend_for(cuda::Fused::sampler, options) == nullptr);
  CHECK(cuda::allowed(options).value().count() == 5);
  CHECK(cuda::backend_for(cuda::Fused::norm, options.dtype(at::kBFloat16)) == nullptr);  // It was not checked.
}

TEST_CASE("TROUPE_UNFUSED keeps the operations that it names from running at all") {
  const testing::UseKernels plain("plain");
  testing::HostBackend backend;
  backend.kernels.draw = [](const cuda::DrawArgs&, cuda::Queue) { FAIL("the sampler ran"); };
  const auto check_without = [](const char* names) {
    setenv("TROUPE_UNFUSED", names, /*replace=*/1);
    const auto unset = c10::make_scope_exit([] { unsetenv("TROUPE_UNFUSED"); });
    return check_operations({}, CheckDepth::quick);
  };
  CHECK(check_without("sampler, paged attention").size() == 5);
  CHECK(cuda::backend_for(cuda::Fused::paged_attention, tensor_options({})) == nullptr);
  CHECK(cuda::backend_for(cuda::Fused::norm, tensor_options({})) == &backend);
  CHECK_THROWS_AS(check_without("sample"), InputError);
}

TEST_CASE("A capture that runs out of memory is tried again at the next pass") {
  testing::UseForm<testing::OnHost> form;
  form.host->captures_without_memory = 2;
  const auto generator = testing::busy_generator(testing::fusable_model("qwen3"), {}, testing::random_tokens(9, 1), {});
  while (generator->has_work()) generator->step();
  CHECK(form.host->captures == 3);
  CHECK(form.host->replays == 17);
}

TEST_CASE("A generator whose graph disagrees with the plain pass goes on without graphs") {
  const auto sample = [](bool faulty) {
    testing::UseForm<testing::OnHost> form;
    form.host->replays_nothing = faulty;
    const auto generator =
        testing::busy_generator(testing::fusable_model("qwen3"), {}, testing::random_tokens(9, 1), {});
    std::vector<SampledGroup> groups;
    while (groups.empty()) groups = generator->step().finished;
    CHECK(form.host->captures == 1);
    CHECK(form.host->replays == (faulty ? 1 : 19));
    return groups.front().responses.back().logprobs;
  };
  testing::check_close(sample(true), sample(false));
}

}  // namespace
}  // namespace troupe
