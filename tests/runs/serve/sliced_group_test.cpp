#include "pipelines/serve/sliced_group.h"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <deque>
#include <optional>

namespace troupe::testing {
namespace {

/// Its token is the version that it holds when a slice is asked for.
struct SliceSampler {
  Token version = 0;
  std::optional<Problem> problem;
  std::deque<std::function<void()>> answers;
  std::vector<SampledGroup> groups;
  int failures = 0;

  void start(std::int64_t context) {
    const auto generate = [this](SampleRequest request, const RoleClient::Then<SampledGroup>& then,
                                 const OnProblem& otherwise) {
      SampledGroup group;
      for (Draw& draw : request.draws) {
        draw.begun.tokens.resize(draw.max_new_tokens, version);
        group.responses.push_back(draw.begun);
      }
      answers.emplace_back([=, this] { problem ? otherwise(*problem) : then(group); });
    };
    generate_in_slices(
        generate, {.prompt = {1, 2}, .draws = {{.max_new_tokens = 1000}, {.max_new_tokens = 70}}}, context,
        [this](const SampledGroup& group) { groups.push_back(group); }, [this](const Problem&) { ++failures; });
  }

  void answer(std::size_t count) {
    for (; count > 0 && !answers.empty(); --count, answers.pop_front()) answers.front()();
  }
};

TEST_CASE_METHOD(SliceSampler, "a response goes on under newer weights, up to its limit or the context's") {
  start(152);
  version = 1;
  answer(10);
  REQUIRE(groups.size() == 1);
  for (const Response& response : groups[0].responses) {
    CHECK(std::ranges::count(response.tokens, 0) == inflight_slice_tokens);
    CHECK(response.tokens.back() == 1);
  }
  CHECK(groups[0].responses[0].tokens.size() == 150);
  CHECK(groups[0].responses[1].tokens.size() == 70);
}

TEST_CASE_METHOD(SliceSampler, "a group whose slices fail ends once") {
  start(152);
  answer(1);
  problem = Problem{.text = "gone"};
  answer(10);
  CHECK(groups.empty());
  CHECK(failures == 1);
}

}  // namespace
}  // namespace troupe::testing
