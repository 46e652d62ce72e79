#include "engines/weight_sync/chunk_source.h"

#include <algorithm>
#include <future>
#include <utility>

#include "engines/support/interrupt.h"

namespace troupe::transfer {

struct Item {
  std::uint64_t index = 0;
  std::mutex loading;
  bool loaded = false;
  std::string names;
  TensorData tensor;

  [[nodiscard]] std::uint64_t count() const { return index == names_item ? names.size() : tensor.values.size(); }
};

namespace {

using SharedItem = std::shared_ptr<const Item>;

/// Lends the values to ZeroMQ, which keeps `owner` until they are sent.
zmq::message_t without_copy(std::span<const float> values, const SharedItem& owner) {
  if (values.empty()) return {};
  const auto let_go = [](void* /*data*/, void* held) { delete static_cast<SharedItem*>(held); };
  return {const_cast<float*>(values.data()), values.size_bytes(), let_go, new SharedItem(owner)};
}

Chunk cut(const SharedItem& item, const Request& position) {
  if (position.offset > item->count()) throw std::out_of_range("asked for values past the end of a tensor");
  const std::size_t count =
      std::min<std::size_t>(item->count() - position.offset, chunk_bytes / value_bytes(item->index, position.bf16));
  Chunk chunk{
      .header = {.item = item->index, .offset = position.offset, .count = item->count(), .shape = item->tensor.shape}};
  if (item->index == names_item) {
    chunk.payload.rebuild(item->names.data() + position.offset, count);
  } else {
    const auto values = std::span(item->tensor.values).subspan(position.offset, count);
    chunk.payload = position.bf16 ? to_bf16(values) : without_copy(values, item);
  }
  chunk.header.checksum = checksum(chunk.payload);
  return chunk;
}

Chunk failure_chunk(const std::exception& error) {
  return {.header = {.answer = Answer::failed, .problem = std::string(error.what()).substr(0, max_problem_bytes)}};
}

}  // namespace

SharedItem PinnedOffer::load(std::uint64_t index) {
  std::shared_ptr<Item> item;
  {
    const std::scoped_lock lock(mutex_);
    if (!names_) names_ = tensors_->names();
    if (index > names_->size()) return nullptr;
    item = items_[index].lock();
    if (!item) {
      items_[index] = item = std::make_shared<Item>();
      item->index = index;
    }
  }
  const std::scoped_lock lock(item->loading);
  if (item->loaded) return item;
  if (index == names_item) {
    item->names = encode_names(*names_);
  } else {
    item->tensor = tensors_->read((*names_)[index - 1]);
  }
  item->loaded = true;
  return item;
}

std::span<const std::string> PinnedOffer::names_from(std::uint64_t index) {
  const std::scoped_lock lock(mutex_);
  if (!names_) names_ = tensors_->names();
  return {&names_->at(index - 1), names_->size() - (index - 1)};
}

ChunkSource::ChunkSource(std::shared_ptr<PinnedOffer> offer, std::function<void()> wake,
                         std::shared_ptr<LinkSender> links)
    : wake_(std::move(wake)),
      links_(std::move(links)),
      thread_([this, pin = std::move(offer)](std::stop_token stop) mutable {
        run(std::move(pin), std::move(stop));
        stopped_ = true;
      }) {}

void ChunkSource::open(const Request& request) {
  const std::scoped_lock lock(mutex_);
  cursor_ = {.position = request, .ended = false};
  ready_.clear();
  changed_.notify_one();
}

void ChunkSource::raise_limit(std::uint64_t limit) {
  const std::scoped_lock lock(mutex_);
  cursor_.position.limit = std::max(cursor_.position.limit, limit);
  changed_.notify_one();
}

std::vector<Chunk> ChunkSource::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(ready_, {});
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the pin must end when this returns.
void ChunkSource::run(std::shared_ptr<PinnedOffer> offer, std::stop_token stop) {
  const InterruptScope interruptible(stop);
  SharedItem item;
  std::future<SharedItem> ahead;  // The next item, read ahead. Holding it keeps it loaded in the offer.
  while (const std::optional<Cursor> cursor = wait_for_credit(stop)) {
    const Request& position = cursor->position;
    const bool linked = position.link_device && links_ && links_->can_link(*position.link_device);
    if (linked && position.item != names_item) {
      if (!send_over_link(*offer, position)) return;
      continue;
    }
    std::optional<Chunk> chunk;
    try {
      if (!item || item->index != position.item) {
        item.reset();
        item = offer->load(position.item);
        ahead = {};
        // Only a tensor larger than the window needs a read-ahead. After a smaller one, this thread reads the next in
        // time.
        if (item && !position.link_device && item->count() * sizeof(float) > window * chunk_bytes) {
          ahead = std::async(std::launch::async, &PinnedOffer::load, offer, position.item + 1);
        }
      }
      if (item) chunk = cut(item, position);
      if (chunk) chunk->header.can_link = linked;
    } catch (const std::exception& error) {
      chunk = failure_chunk(error);
    }
    publish(position.epoch, std::move(chunk));
  }
}

/// Returns false if the link failed after the receiver was told to expect the values. The receiver then sees the
/// failure itself.
bool ChunkSource::send_over_link(PinnedOffer& offer, const Request& position) {
  try {
    links_->send(position, offer.tensors(), offer.names_from(position.item), [&](Reply header) {
      header.item = position.item;
      header.checksum = checksum({});
      if (!publish(position.epoch, Chunk{.header = std::move(header)}))
        throw std::runtime_error("the receiver asked again");
      on_link_ = true;
    });
  } catch (const std::exception& error) {
    if (on_link_) return false;
    publish(position.epoch, failure_chunk(error));
  }
  on_link_ = false;
  return true;
}

std::optional<ChunkSource::Cursor> ChunkSource::wait_for_credit(std::stop_token stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [this] { return !cursor_.ended && cursor_.sequence < cursor_.position.limit; });
  if (stop.stop_requested()) return std::nullopt;
  return cursor_;
}

/// Returns false if the stream has been opened again since `epoch`, which makes the chunk useless.
bool ChunkSource::publish(std::uint64_t epoch, std::optional<Chunk> chunk) {
  {
    const std::scoped_lock lock(mutex_);
    Request& position = cursor_.position;
    if (position.epoch != epoch) return false;
    cursor_.ended = !chunk || chunk->header.answer == Answer::failed;
    if (!chunk) return true;
    chunk->header.stream = position.stream;
    chunk->header.epoch = epoch;
    chunk->header.sequence = cursor_.sequence++;
    position.offset += chunk->payload.size() / value_bytes(position.item, position.bf16);
    if (position.offset == chunk->header.count) {
      ++position.item;
      position.offset = 0;
      if (position.link_device) cursor_.ended = true;
    }
    ready_.push_back(std::move(*chunk));
  }
  wake_();
  return true;
}

}  // namespace troupe::transfer
