#include "engines/weight_sync/transfer_protocol.h"

#include <bit>
#include <cstring>
#include <random>

#include "engines/ops/common/weight_rounding.h"
#include "engines/weight_sync/checksum.h"
#include "messages/codec.h"

namespace troupe::transfer {
namespace {

static_assert(std::endian::native == std::endian::little, "values travel as they lie in memory");

struct NameList {
  std::vector<std::string> names;

  TROUPE_FIELDS(names)
};

zmq::message_t with_checksum(std::string bytes) {
  const std::uint64_t sum = checksum(bytes.data(), bytes.size());
  bytes.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  return {bytes.data(), bytes.size()};
}

template <Message T>
std::optional<T> unseal(const zmq::message_t& frame) {
  std::uint64_t sum = 0;
  if (frame.size() < sizeof sum || frame.size() > max_header_bytes) return std::nullopt;
  const std::string_view bytes(frame.data<char>(), frame.size() - sizeof sum);
  std::memcpy(&sum, frame.data<char>() + bytes.size(), sizeof sum);
  if (sum != checksum(bytes.data(), bytes.size())) return std::nullopt;
  try {
    return decode_message<T>(bytes);
  } catch (const CodecError&) {
    return std::nullopt;
  }
}

void narrow_to_bf16(const float* __restrict values, std::size_t count, std::uint16_t* __restrict out) {
  const bool nearest = weight_rounding::takes_nearest({values, count});
  for (std::size_t at = 0; at < count; ++at) {
    const auto bits = std::bit_cast<std::uint32_t>(values[at]);
    const bool is_nan = static_cast<std::int32_t>(bits & 0x7fffffffU) > 0x7f800000;
    const std::uint32_t offset = nearest ? 0x7fffU + (bits >> 16 & 1U) : (bits >> 16) * dither_factor & 0xffffU;
    // A NaN's payload may lie wholly in the half that is dropped, so it is made quiet.
    const std::uint32_t rounded = is_nan ? bits | 0x400000U : bits + offset;
    out[at] = static_cast<std::uint16_t>(rounded >> 16);
  }
}

void widen_bf16(const char* __restrict bytes, std::size_t count, float* __restrict out) {
  for (std::size_t at = 0; at < count; ++at) {
    std::uint16_t half = 0;
    std::memcpy(&half, bytes + at * sizeof half, sizeof half);
    out[at] = std::bit_cast<float>(static_cast<std::uint32_t>(half) << 16);
  }
}

/// Retries a ZeroMQ call that a signal interrupted.
template <class Call>
bool succeeds(const Call& call) {
  while (call() < 0) {
    if (zmq_errno() != EINTR) return false;
  }
  return true;
}

}  // namespace

std::uint64_t checksum(const zmq::message_t& payload) {
  return checksum(payload.data(), payload.size());
}

std::uint64_t random_id() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1, std::uint64_t{1} << 62)(device);
}

zmq::message_t seal(const Request& request) {
  return with_checksum(encode_message(request));
}

zmq::message_t seal(const Reply& reply) {
  return with_checksum(encode_message(reply));
}

std::optional<Request> unseal_request(const zmq::message_t& frame) {
  return unseal<Request>(frame);
}

std::optional<Reply> unseal_reply(const zmq::message_t& frame) {
  return unseal<Reply>(frame);
}

std::string encode_names(std::vector<std::string> names) {
  return encode_message(NameList{std::move(names)});
}

std::vector<std::string> decode_names(std::string_view bytes) {
  return decode_message<NameList>(bytes).names;
}

zmq::message_t to_bf16(std::span<const float> values) {
  zmq::message_t payload(values.size() * sizeof(std::uint16_t));
  narrow_to_bf16(values.data(), values.size(), payload.data<std::uint16_t>());
  return payload;
}

void append_values(const zmq::message_t& payload, bool bf16, std::vector<float>& values) {
  const std::size_t count = payload.size() / (bf16 ? sizeof(std::uint16_t) : sizeof(float));
  if (count == 0) return;
  // Inserting saves writing zeros first, but a small payload may be unaligned in ZeroMQ's buffer.
  if (!bf16 && reinterpret_cast<std::uintptr_t>(payload.data()) % alignof(float) == 0) {
    values.insert(values.end(), payload.data<float>(), payload.data<float>() + count);
    return;
  }
  values.resize(values.size() + count);
  float* const added = std::span(values).last(count).data();
  if (bf16) {
    widen_bf16(payload.data<char>(), count, added);
  } else {
    std::memcpy(added, payload.data(), count * sizeof(float));
  }
}

void send_frames(zmq::socket_t& socket, std::span<zmq::message_t> frames) {
  for (zmq::message_t& frame : frames) {
    const int flags = &frame == &frames.back() ? ZMQ_DONTWAIT : ZMQ_DONTWAIT | ZMQ_SNDMORE;
    if (!succeeds([&] { return zmq_msg_send(frame.handle(), socket.handle(), flags); })) return;
  }
}

std::vector<zmq::message_t> receive_frames(zmq::socket_t& socket, std::chrono::milliseconds patience) {
  socket.set(zmq::sockopt::rcvtimeo, static_cast<int>(patience.count()));
  std::vector<zmq::message_t> frames;
  while (frames.empty() || frames.back().more()) {
    zmq::message_t& frame = frames.emplace_back();
    if (!succeeds([&] { return zmq_msg_recv(frame.handle(), socket.handle(), 0); })) return {};
  }
  return frames;
}

}  // namespace troupe::transfer
