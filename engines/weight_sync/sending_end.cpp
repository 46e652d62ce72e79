#include "engines/weight_sync/sending_end.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "engines/distributed/collective_gate.h"
#include "engines/ops/tensor_options.h"
#include "engines/weight_sync/wire.h"
#include "engines/weights/device_tensors.h"
#include "engines/weights/model_weights.h"

namespace troupe::links {
namespace {

struct Bucket {
  std::vector<std::vector<std::int64_t>> shapes;
  std::vector<at::Tensor> parts;  ///< Empty if the first tensor alone has no room.
};

Bucket read_bucket(const NamedTensors& tensors, std::span<const std::string> names, std::int64_t room) {
  Bucket bucket;
  for (const std::string& name : names.first(std::min(names.size(), transfer::max_bucket_tensors))) {
    const at::Tensor tensor = read_tensor(tensors, name);
    room -= tensor.numel();
    if (room >= 0 || bucket.shapes.empty()) bucket.shapes.push_back(tensor.sizes().vec());
    if (room >= 0) bucket.parts.push_back(tensor);
    if (room <= 0) break;
  }
  return bucket;
}

/// The parts end to end, complete on the device.
at::Tensor joined(const std::vector<at::Tensor>& parts, const at::TensorOptions& options) {
  std::vector<std::int64_t> sizes(parts.size());
  std::ranges::transform(parts, sizes.begin(), &at::Tensor::numel);
  at::Tensor values = at::empty({c10::sum_integers(sizes)}, options);
  const std::vector<at::Tensor> places = values.split_with_sizes(sizes);
  for (std::size_t index = 0; index < parts.size(); ++index)
    places[index].view(parts[index].sizes()).copy_(cast_weights(parts[index], values.scalar_type()));
  finish_queued_work(values.device());
  return values;
}

class SendingEnd final : public transfer::LinkSender {
 public:
  explicit SendingEnd(LinkSettings settings)
      : settings_(std::move(settings)), reaper_([this](const std::stop_token& stop) { close_idle_links(stop); }) {}

  /// NCCL refuses two ranks on one GPU.
  [[nodiscard]] bool can_link(const std::string& device) const override {
    const std::string& own = settings_.device_identity;
    return own.empty() || device.empty() ? own == device : own != device;
  }

  void send(const transfer::Request& request, const NamedTensors& tensors, std::span<const std::string> names,
            const std::function<void(transfer::Reply)>& announce) override {
    const c10::AutoGradMode off(false);
    if (at::get_num_threads() != 1) at::set_num_threads(1);  // This thread is outside the core budget.
    const auto [shapes, parts] = read_bucket(tensors, names, request.room);
    if (parts.empty()) {
      announce({.bucket = shapes});
      return;
    }
    const at::Tensor values =
        joined(parts, tensor_options(settings_.placement).dtype(request.bf16 ? at::kBFloat16 : at::kFloat));
    Link link = take(request.link);
    // The receiver's timeout begins with the announcement, so all other waiting comes first.
    const CollectiveGate::Transfer between_collectives(CollectiveGate::of_process());
    announce({.link = link.id, .bucket = shapes});
    if (!link.wire) link.wire = connect_wire(settings_, sender_rank, link.id);
    for (const at::Tensor& slice : values.split(request.slice)) {
      if (values.numel() > 0) link.wire->pass(slice, settings_.timeout);
    }
    put_back(std::move(link));
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Link {
    std::uint64_t id = 0;
    std::unique_ptr<Wire> wire;  ///< Null until it is connected.
    Clock::time_point used;
  };

  /// A link is out of `idle_` while it sends, so one that fails is dropped. An unknown id gives a new link.
  Link take(std::uint64_t id) {
    const std::scoped_lock lock(mutex_);
    auto known = idle_.extract(id);
    return known && !has_expired(known.mapped()) ? std::move(known.mapped()) : Link{.id = transfer::random_id()};
  }

  [[nodiscard]] bool has_expired(const Link& link) const { return Clock::now() - link.used > settings_.idle_lifetime; }

  void put_back(Link link) {
    const std::scoped_lock lock(mutex_);
    link.used = Clock::now();
    const std::uint64_t id = link.id;
    idle_.emplace(id, std::move(link));
  }

  void close_idle_links(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      std::vector<Link> expired;  // Closing may block, so these outlive the lock.
      std::unique_lock lock(mutex_);
      stopped.wait_for(lock, stop, settings_.idle_lifetime / 4, [] { return false; });
      for (auto entry = idle_.begin(); entry != idle_.end();) {
        const auto link = entry++;
        if (has_expired(link->second)) {
          expired.push_back(std::move(idle_.extract(link).mapped()));
        }
      }
    }
  }

  LinkSettings settings_;
  std::mutex mutex_;
  std::map<std::uint64_t, Link> idle_;
  std::jthread reaper_;
};

}  // namespace

std::shared_ptr<transfer::LinkSender> make_sending_end(LinkSettings settings) {
  return std::make_shared<SendingEnd>(std::move(settings));
}

}  // namespace troupe::links
