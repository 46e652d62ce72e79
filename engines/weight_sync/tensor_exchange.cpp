#include "engines/weight_sync/tensor_exchange.h"

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "engines/support/tensor_pieces.h"
#include "engines/weight_sync/chunk_stream.h"
#include "engines/weight_sync/tensor_server.h"

namespace troupe {
namespace {

using transfer::ChunkStream;
using transfer::Reply;

/// Tensors in another process. Each thread that reads at the same time gets a stream of its own.
class Claim final : public NamedTensors {
 public:
  Claim(std::shared_ptr<transfer::Dialer> dialer, TensorsAddress address, ClaimOptions options)
      : dialer_(std::move(dialer)), address_(std::move(address)), options_(options) {}

  ~Claim() override {
    if (options_.releases) dialer_->notify(address_.endpoint, {.ask = transfer::Ask::release, .offer = address_.id});
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  [[nodiscard]] const TensorsAddress& address() const { return address_; }
  [[nodiscard]] TransferType type() const { return options_.type; }
  [[nodiscard]] std::vector<std::string> names() const override { return listing().names; }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    const auto& items = listing().items;
    const auto found = items.find(name);
    if (found == items.end()) throw std::out_of_range("there is no tensor " + name + " at " + address_.endpoint);
    TensorData data;
    fetch(found->second, [&](const Reply& header, const zmq::message_t& payload) {
      data.shape = header.shape;
      data.values.reserve(header.count);
      transfer::append_values(payload, options_.type == TransferType::bf16, data.values);
    });
    return data;
  }

 private:
  struct Listing {
    std::vector<std::string> names;
    std::map<std::string, std::uint64_t> items;
  };

  const Listing& listing() const {
    {
      const std::scoped_lock lock(mutex_);
      if (listing_) return *listing_;
    }
    std::string bytes;
    fetch(transfer::names_item,
          [&](const Reply& /*header*/, const zmq::message_t& payload) { bytes += payload.to_string_view(); });
    Listing fetched{.names = transfer::decode_names(bytes)};
    std::uint64_t item = transfer::names_item;
    for (const std::string& name : fetched.names) fetched.items[name] = ++item;
    const std::scoped_lock lock(mutex_);
    if (!listing_) listing_ = std::move(fetched);
    return *listing_;
  }

  void fetch(std::uint64_t item, const ChunkStream::Take& take) const {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) idle_.emplace_back(dialer_, address_, options_.type);
    auto stream = std::ranges::find_if(idle_, [item](const ChunkStream& idle) { return idle.is_at(item); });
    if (stream == idle_.end()) stream = idle_.begin();
    busy_.splice(busy_.end(), idle_, stream);
    lock.unlock();
    try {
      stream->fetch(item, take);
    } catch (...) {
      lock.lock();
      busy_.erase(stream);
      throw;
    }
    lock.lock();
    idle_.splice(idle_.end(), busy_, stream);
    if (item != transfer::names_item) fetched_.insert(item);
    // The transfer is over, so the sender may let go of the tensors however long this claim is kept.
    if (listing_ && fetched_.size() == listing_->items.size() && busy_.empty()) {
      idle_.clear();
      fetched_.clear();
    }
  }

  std::shared_ptr<transfer::Dialer> dialer_;
  TensorsAddress address_;
  ClaimOptions options_;
  mutable std::mutex mutex_;
  mutable std::optional<Listing> listing_;
  mutable std::list<ChunkStream> idle_;
  mutable std::list<ChunkStream> busy_;
  mutable std::set<std::uint64_t> fetched_;
};

}  // namespace

struct TensorExchange::Parts {
  explicit Parts(const Network& network)
      : dialer(std::make_shared<transfer::Dialer>(network)), server(dialer->sockets(), offers) {}

  std::shared_ptr<transfer::Dialer> dialer;
  transfer::Offers offers;
  transfer::TensorServer server;
};

TensorExchange::TensorExchange(const Network& network) : parts_(std::make_shared<Parts>(network)) {}

TensorExchange::~TensorExchange() {
  parts_->dialer->close();
}

TensorsAddress TensorExchange::offer(const std::shared_ptr<const NamedTensors>& tensors, Hold hold) {
  if (const auto origin = tensors ? origin_of(*tensors) : std::nullopt) return *origin;
  return {.endpoint = parts_->server.endpoint(), .id = parts_->offers.add(tensors, hold)};
}

std::shared_ptr<const NamedTensors> TensorExchange::claim(const TensorsAddress& address, ClaimOptions options) {
  if (!address.other_shards.empty()) {
    JoinedTensors::Shards shards{claim({.endpoint = address.endpoint, .id = address.id}, options)};
    for (const auto& [endpoint, id] : address.other_shards) shards.push_back(claim({endpoint, id}, options));
    return join_shards(std::move(shards));
  }
  if (address.endpoint == parts_->server.endpoint()) {
    if (auto own = parts_->offers.find(address.id)) {
      // The offer stands as long as anyone holds the tensors, as the caller now does.
      if (options.releases) parts_->offers.release(address.id);
      return own;
    }
  }
  return std::make_shared<Claim>(parts_->dialer, address, options);
}

std::optional<TensorsAddress> TensorExchange::origin_of(const NamedTensors& tensors) {
  if (const auto* const claim = dynamic_cast<const Claim*>(&tensors)) return claim->address();
  const auto* const joined = dynamic_cast<const JoinedTensors*>(&tensors);
  if (joined == nullptr) return std::nullopt;
  std::optional<TensorsAddress> whole;
  for (const auto& shard : joined->shards()) {
    const std::optional<TensorsAddress> origin = origin_of(*shard);
    if (!origin) return std::nullopt;
    if (whole) {
      whole->other_shards.push_back({.endpoint = origin->endpoint, .id = origin->id});
    } else {
      whole = origin;
    }
  }
  return whole;
}

std::optional<TransferType> TensorExchange::type_of(const NamedTensors& tensors) {
  const auto* const claim = dynamic_cast<const Claim*>(&tensors);
  return claim != nullptr ? std::optional(claim->type()) : std::nullopt;
}

void TensorExchange::set_link_sender(std::shared_ptr<transfer::LinkSender> links) {
  parts_->server.set_link_sender(std::move(links));
}

std::unique_ptr<ChunkStream> TensorExchange::open_stream(const TensorsAddress& address, TransferType type) {
  return std::make_unique<ChunkStream>(parts_->dialer, address, type);
}

}  // namespace troupe
