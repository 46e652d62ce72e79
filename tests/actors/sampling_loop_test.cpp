#include "engines/inference/sampling_loop.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/helpers/scripted_engines.h"

namespace troupe {
namespace {

GenerateRequest group(std::uint64_t id, Version min_version) {
  return {.sample = {.id = id, .prompt = {0}, .draws = {{.max_new_tokens = 1}}}, .min_version = min_version};
}

TEST_CASE("a group starts only when the generator holds its version or a newer one") {
  const auto engine = std::make_shared<scripted::Generator>();
  SamplingLoop sampler(engine);
  sampler.add(group(1, 2));
  sampler.add(group(2, 0));
  CHECK_FALSE(sampler.can_advance());

  sampler.install(scripted::weights(1));
  CHECK(sampler.advance().finished.at(0).id == 2);
  CHECK_FALSE(sampler.can_advance());
  CHECK(sampler.status().activity == "waiting for version 2");

  sampler.install(scripted::weights(3));
  CHECK(sampler.advance().finished.at(0).responses[0].versions == std::vector<Version>{3});
  CHECK(sampler.status().activity == "idle");
  CHECK(sampler.usage().sampled_tokens == 2);
}

TEST_CASE("a yielded step is idle time, and an install or a working step is not") {
  const auto engine = std::make_shared<scripted::Generator>();
  engine->hook = [](const std::string&) { std::this_thread::sleep_for(std::chrono::microseconds(10)); };
  engine->length = [](Token, std::uint64_t) { return 9; };
  SamplingLoop sampler(engine);
  GenerateRequest request = group(1, 0);
  request.sample.draws[0].max_new_tokens = 9;
  sampler.add(request);
  sampler.install(scripted::weights(0));
  const GeneratorUsage start = sampler.usage();

  sampler.advance();
  sampler.install(scripted::weights(1));
  CHECK(sampler.usage().idle_seconds == start.idle_seconds);
  CHECK(sampler.usage().install_seconds > start.install_seconds);

  engine->yields = [] { return true; };
  sampler.advance();
  CHECK(sampler.usage().idle_seconds > start.idle_seconds);
}

}  // namespace
}  // namespace troupe
