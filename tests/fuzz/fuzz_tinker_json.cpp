#include "apps/tinker/json_forms.h"
#include "tests/fuzz/fuzzer.h"

/// The first byte chooses the route.
void troupe::fuzz(std::string_view input) {
  if (input.empty()) return;
  const auto body = tinker::Field::parse(std::string(input.substr(1)));
  std::ignore = body.fingerprint("seq_id");
  if (input[0] == 'r') tinker::read_recipe(body);
  if (input[0] == 'o') tinker::read_optimizer(body);
  if (input[0] == 'w') tinker::read_save(body, "weights", 1);
  if (input[0] == 'm') tinker::read_sampler(body, 1);
  if (input[0] == 's') tinker::read_sample(body, 1);
  if (input[0] == 'b' || input[0] == 'f' || input[0] == 'c') {
    const Pass pass = tinker::read_pass(body, input[0] != 'f');
    const PassPlan plan = plan_pass(pass, {.vocabulary = 100, .context = 64}, input[0] == 'c');
    expect(plan.places.size() == pass.data.size(), "each datum has a place");
  }
}
