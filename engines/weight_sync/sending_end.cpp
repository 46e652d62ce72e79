#include "engines/weight_sync/sending_end.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "engines/weight_sync/wire.h"
#include "engines/weights/device_tensors.h"
#include "engines/weights/model_weights.h"

namespace troupe::links {
namespace {

class SendingEnd final : public transfer::LinkSender {
 public:
  explicit SendingEnd(LinkSettings settings)
      : settings_(std::move(settings)), reaper_([this](const std::stop_token& stop) { close_idle_links(stop); }) {}

  /// NCCL refuses two ranks on one GPU.
  [[nodiscard]] bool can_link(const std::string& device) const override {
    const std::string& own = settings_.device_identity;
    return own.empty() || device.empty() ? own == device : own != device;
  }

  void send(const transfer::Request& request, const NamedTensors& tensors, const std::string& name,
            const std::function<void(transfer::Reply)>& announce) override {
    const c10::AutoGradMode off(false);
    if (at::get_num_threads() != 1) at::set_num_threads(1);  // This thread is outside the core budget.
    Link link = take(request.link);
    const c10::Stream engines = engines_stream(tensor_options(settings_.placement).device());
    // The kernels that make an offer's tensors may not have run yet.
    if (std::exchange(link.offer, request.offer) != request.offer) engines.synchronize();

    c10::StreamGuard on_stream(link.wire ? link.wire->stream() : engines);
    const at::Tensor tensor = read_tensor(tensors, name).contiguous();
    on_stream.current_stream().synchronize();  // The receiver's timeout begins with the announcement.
    announce({.shape = tensor.sizes().vec(), .link = link.id});

    if (!link.wire) link.wire = connect_wire(settings_, sender_rank, link.id);
    on_stream.reset_stream(link.wire->stream());
    for_each_slice(tensor, [&](const at::Tensor& slice) {
      link.wire->pass(slice.to(engines.device(), request.bf16 ? at::kBFloat16 : at::kFloat), settings_.timeout);
    });
    put_back(std::move(link));
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Link {
    std::uint64_t id = 0;
    std::unique_ptr<Wire> wire;          ///< Null until it is connected.
    std::optional<std::uint64_t> offer;  ///< The last offer that the link sent from.
    Clock::time_point used;
  };

  /// A link is out of `idle_` while it sends, so one that fails is dropped. An unknown id gives a new link.
  Link take(std::uint64_t id) {
    const std::scoped_lock lock(mutex_);
    auto known = idle_.extract(id);
    return known && !has_expired(known.mapped()) ? std::move(known.mapped()) : Link{.id = transfer::random_id() | 1U};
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
