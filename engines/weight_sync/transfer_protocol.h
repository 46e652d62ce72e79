#pragma once

#include <zmq.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/weights.h"

/// How tensors cross between processes. An offer is a sequence of items: first the list of names, in bytes, then each
/// tensor. A receiver opens a stream at any point in that sequence, and the sender goes on from there as far as its
/// credit reaches.
namespace troupe::transfer {

inline constexpr std::size_t chunk_bytes = std::size_t{512} << 10;
/// How many chunks may be unacknowledged.
inline constexpr std::uint64_t window = 16;
inline constexpr std::int64_t max_header_bytes = 4096;
inline constexpr std::size_t max_problem_bytes = 1000;
inline constexpr std::uint64_t max_names_bytes = std::uint64_t{16} << 20;
inline constexpr std::uint64_t max_tensor_values = std::uint64_t{1} << 32;
/// So that their shapes fit a header.
inline constexpr std::size_t max_bucket_tensors = 128;
inline constexpr std::uint64_t names_item = 0;

enum class Ask : std::uint8_t {
  open,    ///< Starts the stream again, from `item` and `offset`.
  credit,  ///< Acknowledges chunks by raising `limit`.
  probe,   ///< As `credit`, and also asks for the status.
  close,
  release,
};
constexpr Ask last_value(Ask /*type*/) {
  return Ask::release;
}

struct Request {
  Ask ask = Ask::open;
  std::uint64_t offer = 0;
  std::uint64_t stream = 0;  ///< Random. It outlives a connection.
  std::uint64_t epoch = 0;   ///< Counts the stream's openings.
  std::uint64_t limit = 0;   ///< How many chunks may be sent in this epoch.
  std::uint64_t item = 0;
  std::uint64_t offset = 0;  ///< In values.
  bool bf16 = false;
  /// If set, asks for tensors' values over a link, and each `open` then fetches one bucket. It is the receiver's device
  /// identity; empty for a CPU.
  std::optional<std::string> link_device;
  std::uint64_t link = 0;  ///< The link that the receiver has to this sender, or 0.
  std::int64_t room = 0;   ///< How many values the receiver has allocated for the bucket.
  std::int64_t slice = 0;  ///< The most values in one transfer on the link.

  TROUPE_FIELDS(ask, offer, stream, epoch, limit, item, offset, bf16, link_device, link, room, slice)
};

enum class Answer : std::uint8_t {
  chunk,
  status,  ///< `sequence` chunks were sent before it.
  lost,    ///< The stream is not open.
  failed,
  noted,  ///< To `close` and `release`.
};
constexpr Answer last_value(Answer /*type*/) {
  return Answer::noted;
}

struct Reply {
  Answer answer = Answer::chunk;
  std::uint64_t stream = 0;
  std::uint64_t epoch = 0;
  std::uint64_t sequence = 0;
  std::uint64_t item = 0;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;  ///< The values in the whole item.
  std::vector<std::int64_t> shape;
  std::uint64_t checksum = 0;  ///< Of the payload, which is the next frame.
  std::string problem;
  bool can_link = false;  ///< Sent with the names, if the request has a `link_device`.
  /// If not 0, the chunk has only `bucket`, and the values follow on this link. Both ends first connect the
  /// link, unless the request named it.
  std::uint64_t link = 0;
  /// The shapes of the tensors from `item` on that fit the request's `room`. If the first does not, it is the only one,
  /// `link` is 0, and the receiver asks again with more room.
  std::vector<std::vector<std::int64_t>> bucket;

  TROUPE_FIELDS(answer, stream, epoch, sequence, item, offset, count, shape, checksum, problem, can_link, link, bucket)
};

struct Chunk {
  Reply header;
  zmq::message_t payload;
};

/// Sends tensors' values from device to device, in place of chunks. It is called on the streams' threads.
class LinkSender {
 public:
  virtual ~LinkSender() = default;

  [[nodiscard]] virtual bool can_link(const std::string& device) const = 0;

  /// Fills a bucket from the first of `names`, calls `announce` with it, and then sends the values. Throws if either
  /// fails.
  virtual void send(const Request& request, const NamedTensors& tensors, std::span<const std::string> names,
                    const std::function<void(Reply)>& announce) = 0;
};

constexpr std::size_t value_bytes(std::uint64_t item, bool bf16) {
  if (item == names_item) return 1;
  return bf16 ? 2 : 4;
}

std::uint64_t checksum(const zmq::message_t& payload);
std::uint64_t random_id();

/// MessagePack, followed by its checksum.
zmq::message_t seal(const Request& request);
zmq::message_t seal(const Reply& reply);

/// Empty if the frame is damaged.
std::optional<Request> unseal_request(const zmq::message_t& frame);
std::optional<Reply> unseal_reply(const zmq::message_t& frame);

std::string encode_names(std::vector<std::string> names);
std::vector<std::string> decode_names(std::string_view bytes);

/// Rounds as weight_rounding.h says. A NaN stays a NaN.
zmq::message_t to_bf16(std::span<const float> values);
void append_values(const zmq::message_t& payload, bool bf16, std::vector<float>& values);

/// Never blocks: a message that the socket cannot take is dropped.
void send_frames(zmq::socket_t& socket, std::span<zmq::message_t> frames);

/// One message's frames, or none if none came within `patience`.
std::vector<zmq::message_t> receive_frames(zmq::socket_t& socket, std::chrono::milliseconds patience);

}  // namespace troupe::transfer
