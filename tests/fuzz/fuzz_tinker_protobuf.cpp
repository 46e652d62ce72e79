#include "apps/tinker/protobuf.h"
#include "tests/fuzz/fuzzer.h"

void troupe::fuzz(std::string_view input) {
  const tinker::PassRequest request = tinker::pass_from_protobuf(std::string(input));
  const Pass* const pass = std::get_if<Pass>(&request.operation);
  if (pass == nullptr) return;
  const PassPlan plan = plan_pass(*pass, {.vocabulary = 100, .context = 64}, request.seq_id % 2 != 0);
  expect(plan.places.size() == pass->data.size(), "each datum has a place");
}
