#include "engines/distributed/process_group.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>
#include <set>
#include <stdexcept>
#include <thread>

#include "engines/network/transfer_error.h"

namespace troupe {
namespace {

class PrefixedRendezvous final : public Rendezvous {
 public:
  PrefixedRendezvous(std::shared_ptr<Rendezvous> table, std::string prefix)
      : table_(std::move(table)), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::string& value) override { table_->set(prefix_ + key, value); }
  std::string get(const std::string& key) override { return table_->get(prefix_ + key); }

 private:
  std::shared_ptr<Rendezvous> table_;
  std::string prefix_;
};

RankGroupSettings in_own_table(RankGroupSettings settings, std::string prefix) {
  settings.rendezvous = std::make_shared<PrefixedRendezvous>(settings.rendezvous, std::move(prefix));
  return settings;
}

bool each_has_own_device(const RankGroupSettings& settings) {
  settings.rendezvous->set(fmt::format("device/{}", settings.rank), settings.device_identity);
  std::set<std::string> devices;
  for (std::int64_t rank = 0; rank < settings.size; ++rank) {
    devices.insert(settings.rendezvous->get(fmt::format("device/{}", rank)));
  }
  return std::ssize(devices) == settings.size;
}

/// NCCL's connecting has no timeout and cannot be cancelled, so it runs on a thread that is abandoned if it hangs.
c10::intrusive_ptr<c10d::Backend> connect_in_time(const RankGroupSettings& settings, const DirectRoute& route) {
  std::packaged_task<c10::intrusive_ptr<c10d::Backend>()> connect(
      [own = in_own_table(settings, "direct/"), route] { return route.connect(own); });
  auto backend = connect.get_future();
  std::thread(std::move(connect)).detach();
  if (backend.wait_for(settings.device_timeout) == std::future_status::ready) return backend.get();
  throw TransferError("the ranks' GPUs did not connect in time; NCCL_DEBUG=INFO shows why");
}

}  // namespace

std::shared_ptr<RankGroup> ProcessGroup::subgroup(const std::vector<std::int64_t>& members) {
  std::shared_ptr<RankGroup>& group = subgroups_[members];
  if (group) return group;
  RankGroupSettings settings = in_own_table(settings_, fmt::format("ranks {}/", fmt::join(members, ",")));
  settings.rank = std::ranges::find(members, settings_.rank) - members.begin();
  settings.size = std::ssize(members);
  return group = join_rank_group(settings, route_);
}

std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings, const DirectRoute& route) {
  if (settings.rank < 0 || settings.rank >= settings.size || !settings.rendezvous) {
    throw std::invalid_argument("a rank needs a place in its group, and a rendezvous");
  }
  std::shared_ptr<RankGroup> host = join_gloo_group(settings, route);
  if (!route.connect) return host;
  if (each_has_own_device(settings)) {
    return make_direct_group(settings, route, connect_in_time(settings, route), std::move(host));
  }
  if (settings.rank == 0) spdlog::warn("some ranks share a GPU, so their tensors go through host memory, not NCCL");
  return host;
}

std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings) {
#ifdef TROUPE_CUDA
  if (settings.placement.device == DeviceKind::cuda) {
    if (settings.device_identity.empty()) throw std::invalid_argument("a rank on a GPU needs its device_identity");
    return join_rank_group(settings, {.connect = connect_nccl, .carries = &at::Tensor::is_cuda});
  }
#endif
  return join_rank_group(settings, {});
}

}  // namespace troupe
