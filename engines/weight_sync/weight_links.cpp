#include "engines/weight_sync/weight_links.h"

#include <algorithm>
#include <utility>

#include "engines/ops/tensor_options.h"
#include "engines/support/tensor_pieces.h"
#include "engines/weight_sync/receiving_end.h"
#include "engines/weight_sync/sending_end.h"
#include "engines/weights/device_tensors.h"
#include "engines/weights/model_weights.h"

namespace troupe {
namespace {

/// A claim that is read over a link, or over ZeroMQ if the other end declines a link.
class LinkedTensors final : public DeviceTensors {
 public:
  LinkedTensors(std::shared_ptr<const NamedTensors> claim, std::unique_ptr<transfer::ChunkStream> stream,
                std::shared_ptr<links::ReceivingEnd> link, Placement placement)
      : claim_(std::move(claim)), stream_(std::move(stream)), link_(std::move(link)), placement_(placement) {}

  [[nodiscard]] std::vector<std::string> names() const override { return is_linked() ? *names_ : claim_->names(); }

  [[nodiscard]] at::Tensor tensor(const std::string& name) const override {
    const at::TensorOptions options =
        tensor_options(placement_).dtype(placement_.dtype == ComputeType::bf16 ? at::kBFloat16 : at::kFloat);
    if (!is_linked())
      return cast_weights(read_tensor(*claim_, name), options.dtype().toScalarType()).to(options.device());
    const auto found = std::ranges::find(*names_, name);
    if (found == names_->end()) throw TransferError("the offer has no tensor " + name);
    const auto index = static_cast<std::uint64_t>(found - names_->begin());
    const std::scoped_lock lock(mutex_);
    if (!bucket_.contains(index)) {
      bucket_.clear();
      for (at::Tensor& tensor :
           link_->fetch(*stream_, transfer::names_item + 1 + index, options.dtype().toScalarType())) {
        bucket_.emplace(index + bucket_.size(), std::move(tensor));
      }
    }
    return std::move(bucket_.extract(index).mapped());
  }

 private:
  [[nodiscard]] bool is_linked() const {
    const std::scoped_lock lock(mutex_);
    if (!begun_) names_ = link_->names(*stream_);
    begun_ = true;
    return names_.has_value();
  }

  std::shared_ptr<const NamedTensors> claim_;
  std::unique_ptr<transfer::ChunkStream> stream_;  ///< The sender keeps the offer until this ends.
  std::shared_ptr<links::ReceivingEnd> link_;
  Placement placement_;
  mutable std::mutex mutex_;
  mutable bool begun_ = false;
  mutable std::optional<std::vector<std::string>> names_;
  mutable std::map<std::uint64_t, at::Tensor> bucket_;  ///< Its tensors that have not been read yet, by index.
};

}  // namespace

WeightLinks::WeightLinks(std::shared_ptr<TensorExchange> exchange, LinkSettings settings)
    : exchange_(std::move(exchange)), settings_(std::move(settings)) {
  exchange_->set_link_sender(links::make_sending_end(settings_));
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
  const TransferType sent = placement.dtype == ComputeType::bf16 ? TransferType::bf16 : TransferType::fp32;
  return std::make_shared<LinkedTensors>(tensors, exchange_->open_stream(*origin, sent), link_to(origin->endpoint),
                                         placement);
}

std::shared_ptr<links::ReceivingEnd> WeightLinks::link_to(const std::string& endpoint) {
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(links_, [&](const auto& entry) { return now - entry.second.used > settings_.idle_lifetime; });
  Cached& cached = links_[endpoint];
  if (!cached.link) cached.link = std::make_shared<links::ReceivingEnd>(endpoint, settings_);
  cached.used = now;
  return cached.link;
}

}  // namespace troupe
