#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engines/weight_sync/transfer_protocol.h"
#include "messages/weights.h"

namespace troupe::transfer {

struct Item;

/// An offer while it is being sent. Streams that are at the same tensor share one dense copy of it.
class PinnedOffer {
 public:
  explicit PinnedOffer(std::shared_ptr<const NamedTensors> tensors) : tensors_(std::move(tensors)) {}

  /// Null past the last one.
  std::shared_ptr<const Item> load(std::uint64_t index);

  /// For a link, which reads tensors on their own device. Throws std::out_of_range past the last one.
  std::span<const std::string> names_from(std::uint64_t index);
  [[nodiscard]] const NamedTensors& tensors() const { return *tensors_; }

  /// True if the tensors would be freed but for this pin.
  [[nodiscard]] bool is_last_holder() const { return tensors_.use_count() == 1; }

 private:
  std::shared_ptr<const NamedTensors> tensors_;
  std::mutex mutex_;
  std::optional<std::vector<std::string>> names_;
  std::map<std::uint64_t, std::weak_ptr<Item>> items_;
};

/// Reads tensors and cuts them into one stream's chunks, on a thread of its own so that nobody else waits for that.
class ChunkSource {
 public:
  /// `wake` is called, from that thread, whenever there is something to take. `links` may be null.
  ChunkSource(std::shared_ptr<PinnedOffer> offer, std::function<void()> wake, std::shared_ptr<LinkSender> links);

  /// Restarts the stream at the request's position, and drops the chunks that were made before.
  void open(const Request& request);
  void raise_limit(std::uint64_t limit);
  std::vector<Chunk> take();

  /// Returns at once, whereas the destructor blocks until `stopped`.
  void stop() { thread_.request_stop(); }
  /// Also true once a link has failed during a send.
  [[nodiscard]] bool stopped() const { return stopped_; }

  /// True while values cross a link. Meanwhile the receiver sends nothing on the stream.
  [[nodiscard]] bool is_on_link() const { return on_link_; }

 private:
  struct Cursor {
    Request position;
    std::uint64_t sequence = 0;
    bool ended = true;
  };

  void run(std::shared_ptr<PinnedOffer> offer, std::stop_token stop);
  bool send_over_link(PinnedOffer& offer, const Request& position);
  std::optional<Cursor> wait_for_credit(std::stop_token stop);
  bool publish(std::uint64_t epoch, std::optional<Chunk> chunk);

  std::function<void()> wake_;
  std::shared_ptr<LinkSender> links_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  Cursor cursor_;
  std::vector<Chunk> ready_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> on_link_ = false;
  std::jthread thread_;
};

}  // namespace troupe::transfer
