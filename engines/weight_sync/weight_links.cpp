#include "engines/weight_sync/weight_links.h"

#include <utility>

#include "engines/support/tensor_pieces.h"
#include "engines/weight_sync/receiving_end.h"
#include "engines/weight_sync/sending_end.h"
#include "engines/weights/device_tensors.h"
#include "engines/weights/model_weights.h"

namespace troupe {
namespace {

/// A claim that is read over a link, or by itself if the other end declines one.
class LinkedTensors final : public DeviceTensors {
 public:
  LinkedTensors(std::shared_ptr<const NamedTensors> claim, std::uint64_t offer,
                std::shared_ptr<links::ReceivingEnd> link, Placement placement)
      : claim_(std::move(claim)), offer_(offer), link_(std::move(link)), placement_(placement) {}

  ~LinkedTensors() override { link_->finish(offer_); }
  LinkedTensors(const LinkedTensors&) = delete;
  LinkedTensors& operator=(const LinkedTensors&) = delete;

  [[nodiscard]] std::vector<std::string> names() const override { return is_linked() ? *names_ : claim_->names(); }

  [[nodiscard]] at::Tensor tensor(const std::string& name) const override {
    if (is_linked()) return link_->fetch(offer_, name, placement_.dtype);
    return read_tensor(*claim_, name).to(tensor_options(placement_));
  }

 private:
  [[nodiscard]] bool is_linked() const {
    const std::scoped_lock lock(mutex_);
    if (!begun_) names_ = link_->begin(offer_);
    begun_ = true;
    return names_.has_value();
  }

  std::shared_ptr<const NamedTensors> claim_;
  std::uint64_t offer_;
  std::shared_ptr<links::ReceivingEnd> link_;
  Placement placement_;
  mutable std::mutex mutex_;
  mutable bool begun_ = false;
  mutable std::optional<std::vector<std::string>> names_;
};

}  // namespace

WeightLinks::WeightLinks(std::shared_ptr<TensorExchange> exchange, LinkSettings settings)
    : exchange_(std::move(exchange)), settings_(std::move(settings)) {
  exchange_->host_conversations([own = settings_](Conversation& conversation, const FindOffer& find) {
    links::serve_link(own, conversation, find);
  });
}

std::shared_ptr<const NamedTensors> WeightLinks::route(const std::shared_ptr<const NamedTensors>& tensors) {
  if (settings_.device_identity.empty() && !settings_.between_cpus) return tensors;
  if (const auto* const joined = dynamic_cast<const JoinedTensors*>(tensors.get())) {
    JoinedTensors::Shards shards;
    for (const auto& shard : joined->shards()) shards.push_back(route(shard));
    return join_shards(std::move(shards));
  }
  const std::optional<TransferType> type = TensorExchange::type_of(*tensors);
  const std::optional<TensorsAddress> origin = TensorExchange::origin_of(*tensors);
  if (!type || !origin) return tensors;
  Placement placement = settings_.placement;
  if (type == TransferType::bf16) placement.dtype = ComputeType::bf16;
  return std::make_shared<LinkedTensors>(tensors, origin->id, link_to(origin->endpoint), placement);
}

std::shared_ptr<links::ReceivingEnd> WeightLinks::link_to(const std::string& endpoint) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(links_, [&](const auto& entry) { return now - entry.second.used > settings_.idle_lifetime; });
  Cached& cached = links_[endpoint];
  if (!cached.link) cached.link = std::make_shared<links::ReceivingEnd>(exchange_, endpoint, settings_);
  cached.used = now;
  return cached.link;
}

}  // namespace troupe
