#include "engines/inference/routing_record.h"

#include <algorithm>

namespace troupe {

void record_routing(const BatchPlan& plan, std::span<const std::int32_t> chosen, std::int32_t width) {
  for (std::size_t index = 0; index < plan.segments.size(); ++index) {
    const CachedSegment& segment = plan.segments[index];
    const auto [group, active] = plan.owners[index];
    if (!group->request.record_routing) continue;
    const Index position = plan.tokens.positions[segment.first_row];
    Routing& routing = active != nullptr ? active->response.routing : group->prompt_routing;
    if (active == nullptr && position == 0) routing = {};
    // A response that began without a record takes the one that recomputing it gives.
    if (active != nullptr && routing.empty()) routing = group->prompt_routing;
    const Index known = routing.tokens() - position;
    if (known < 0 || known >= segment.rows) continue;
    routing.width = width;
    for (const std::int32_t expert :
         chosen.subspan((segment.first_row + known) * width, (segment.rows - known) * width)) {
      routing.experts.push_back(expert < 0 ? Routing::none : static_cast<std::uint16_t>(expert));
    }
  }
  for (const BatchPlan::NextToken& next : plan.next_tokens) {
    Response& response = next.group->responses[next.response].response;
    if (response.tokens.empty()) response.routing = next.group->prompt_routing;
  }
}

bool wants_routing(const BatchPlan& plan) {
  return std::ranges::any_of(plan.owners,
                             [](const BatchPlan::Owner& owner) { return owner.group->request.record_routing; });
}

}  // namespace troupe
