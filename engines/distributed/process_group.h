#pragma once

#include <functional>
#include <map>

#include "engines/distributed/backends.h"

namespace troupe {

/// A backend that takes some tensors directly, without staging in host memory, as NCCL takes GPU tensors.
struct DirectRoute {
  std::function<c10::intrusive_ptr<c10d::Backend>(const RankGroupSettings&)> connect;
  std::function<bool(const at::Tensor&)> carries;
};

/// As join_rank_group. The route is not used if it is empty, or if two ranks have the same `device_identity`.
std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings, const DirectRoute& route);

/// Ranks that find each other through a rendezvous.
class ProcessGroup : public RankGroup {
 public:
  ProcessGroup(RankGroupSettings settings, DirectRoute route)
      : settings_(std::move(settings)), route_(std::move(route)) {}

  [[nodiscard]] std::int64_t rank() const final { return settings_.rank; }
  [[nodiscard]] std::int64_t size() const final { return settings_.size; }
  std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& members) final;

 protected:
  [[nodiscard]] const DirectRoute& route() const { return route_; }

 private:
  RankGroupSettings settings_;
  DirectRoute route_;
  std::map<std::vector<std::int64_t>, std::shared_ptr<RankGroup>> subgroups_;
};

/// Passes all tensors through host memory and Gloo. The route is for its subgroups.
std::shared_ptr<RankGroup> join_gloo_group(const RankGroupSettings& settings, const DirectRoute& route);

/// Gives `backend` the tensors that the route carries, and `host` the rest.
std::shared_ptr<RankGroup> make_direct_group(const RankGroupSettings& settings, const DirectRoute& route,
                                             c10::intrusive_ptr<c10d::Backend> backend,
                                             std::shared_ptr<RankGroup> host);

inline c10d::ReduceOp::RedOpType operation_of(Reduction reduction) {
  return reduction == Reduction::sum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX;
}

}  // namespace troupe
