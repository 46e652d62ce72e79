#include "pipelines/serve/sliced_group.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "engines/support/random.h"
#include "engines/support/random_id.h"

namespace troupe {
namespace {

/// The first slice is one request, which shares the prompt. Each response then goes on alone, as an episode, since the
/// generator keeps only such a response's KV cache between requests.
struct SlicedGroup : std::enable_shared_from_this<SlicedGroup> {
  Generate generate;
  RoleClient::Then<SampledGroup> then;
  OnProblem otherwise;
  SampleRequest request;  ///< Without its draws.
  std::vector<Draw> draws;
  SampledGroup group;
  std::size_t unfinished = 0;
  std::optional<Problem> problem;

  void start() {
    SampleRequest first = request;
    request.score_prompt.reset();
    for (const Draw& draw : draws) first.draws.push_back(next_slice(draw, {}));
    const auto go_on = [self = shared_from_this()](SampledGroup begun) {
      self->group = std::move(begun);
      self->unfinished = self->draws.size();
      for (std::size_t index = 0; index < self->draws.size(); ++index) self->advance(index);
    };
    generate(std::move(first), go_on, otherwise);
  }

  static Draw next_slice(Draw draw, Response begun) {
    draw.max_new_tokens =
        std::min(draw.max_new_tokens, static_cast<std::int32_t>(begun.tokens.size()) + inflight_slice_tokens);
    draw.begun = std::move(begun);
    draw.begun.kept = {};
    return draw;
  }

  void advance(std::size_t index) {
    Response& response = group.responses.at(index);
    if (problem || response.finish == Finish::stop || std::ssize(response.tokens) >= draws[index].max_new_tokens) {
      end_one();
      return;
    }
    SampleRequest next = request;
    next.draws.push_back(next_slice(draws[index], std::move(response)));
    const auto go_on = [self = shared_from_this(), index](SampledGroup slice) {
      self->group.responses[index] = std::move(slice.responses.at(0));
      self->advance(index);
    };
    const auto fail = [self = shared_from_this()](const Problem& cause) {
      self->problem = cause;
      self->end_one();
    };
    generate(std::move(next), go_on, fail);
  }

  void end_one() {
    if (--unfinished > 0) return;
    problem ? otherwise(*problem) : then(std::move(group));
  }
};

}  // namespace

void generate_in_slices(Generate generate, SampleRequest request, std::int64_t context,
                        RoleClient::Then<SampledGroup> then, OnProblem otherwise) {
  const auto sliced = std::make_shared<SlicedGroup>();
  sliced->draws = std::exchange(request.draws, {});
  std::uint64_t episode = std::hash<std::string>()(random_id());
  for (Draw& draw : sliced->draws) {
    draw.max_new_tokens =
        static_cast<std::int32_t>(std::min<std::int64_t>(draw.max_new_tokens, context - std::ssize(request.prompt)));
    if (draw.max_new_tokens > inflight_slice_tokens) draw.episode = random_bits({++episode}) | 1U;
  }
  sliced->generate = std::move(generate);
  sliced->request = std::move(request);
  sliced->then = std::move(then);
  sliced->otherwise = std::move(otherwise);
  sliced->start();
}

}  // namespace troupe
