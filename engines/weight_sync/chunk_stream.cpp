#include "engines/weight_sync/chunk_stream.h"

#include <algorithm>
#include <array>

#include "engines/support/interrupt.h"

namespace troupe::transfer {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

/// Silence is counted in ticks, not by the clock, so that a receiver that was suspended does not blame the sender.
constexpr milliseconds stream_tick{50};
constexpr milliseconds probe_every{250};
/// A damaged frame length swallows whatever follows it on that connection.
constexpr milliseconds reconnect_after{3000};
constexpr int max_retries = 5;  ///< Consecutive ones, without a good chunk between them.
constexpr std::uint64_t chunks_per_credit = window / 4;

constexpr std::chrono::seconds notice_lifetime{60};
constexpr std::size_t max_notices = 256;
constexpr milliseconds last_notices_patience{250};

}  // namespace

zmq::socket_t Dialer::connect(const std::string& endpoint) {
  return sockets_.connect(zmq::socket_type::dealer, endpoint, chunk_bytes + max_header_bytes);
}

void Dialer::notify(const std::string& endpoint, const Request& request) noexcept {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  try {
    // The socket is kept until the answer comes. Lingering instead would let a dead peer delay this process's exit.
    for (Notice& notice : unanswered_) {
      if (notice.expiry < Clock::now() || !receive_frames(notice.socket, {}).empty()) notice.socket.close();
    }
    std::erase_if(unanswered_, [](const Notice& notice) { return !notice.socket; });
    if (unanswered_.size() == max_notices) unanswered_.pop_front();
    unanswered_.push_back({.socket = connect(endpoint), .expiry = Clock::now() + notice_lifetime});
    std::array frames{seal(request)};
    send_frames(unanswered_.back().socket, frames);
  } catch (const zmq::error_t&) {  // NOLINT(bugprone-empty-catch): nobody listens at a malformed address.
  }
}

void Dialer::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  const Clock::time_point deadline = Clock::now() + last_notices_patience;
  for (Notice& notice : unanswered_) {
    receive_frames(notice.socket, std::max(milliseconds{}, std::chrono::ceil<milliseconds>(deadline - Clock::now())));
  }
  unanswered_.clear();
}

ChunkStream::ChunkStream(std::shared_ptr<Dialer> dialer, const TensorsAddress& address, TransferType type)
    : dialer_(std::move(dialer)),
      endpoint_(address.endpoint),
      request_{.offer = address.id, .stream = random_id(), .bf16 = type == TransferType::bf16} {}

ChunkStream::~ChunkStream() {
  if (request_.epoch > 0) dialer_->notify(endpoint_, {.ask = Ask::close, .stream = request_.stream});
}

void ChunkStream::fetch(std::uint64_t item, const Take& take) {
  const bool on_its_way = is_at(item);
  flowing_ = false;
  if (!on_its_way) {
    request_.item = item;
    request_.offset = 0;
    open(/*reconnect=*/!socket_);
  }
  // If the item must be asked for again, its first values may be on the link already, so a retry asks for a new link.
  request_.link = 0;
  for (int retries = 0; request_.item == item;) {
    const std::vector<zmq::message_t> frames = receive();
    const std::optional<Reply> reply = frames.size() == 2 ? unseal_reply(frames[0]) : std::nullopt;
    const Verdict verdict = reply ? judge(*reply, frames[1]) : Verdict::damaged;
    if (verdict == Verdict::damaged) {
      if (++retries > max_retries) fail("its chunks keep arriving damaged, or not at all; check the network");
      open(/*reconnect=*/true);
    } else if (verdict == Verdict::next_chunk) {
      retries = 0;
      advance(*reply, frames[1]);
      take(*reply, frames[1]);
    }
  }
  flowing_ = !request_.link_device;
}

void ChunkStream::use_link(std::string device, std::uint64_t link, std::int64_t room, std::int64_t slice) {
  request_.link_device = std::move(device);
  request_.link = link;
  request_.room = room;
  request_.slice = slice;
}

void ChunkStream::open(bool reconnect) {
  try {
    if (reconnect) socket_ = dialer_->connect(endpoint_);
  } catch (const zmq::error_t& error) {
    fail(error.what());
  }
  ++request_.epoch;
  received_ = 0;
  send(Ask::open);
}

void ChunkStream::send(Ask ask) {
  request_.ask = ask;
  request_.limit = received_ + window;
  std::array frames{seal(request_)};
  send_frames(socket_, frames);
}

std::vector<zmq::message_t> ChunkStream::receive() {
  const std::chrono::duration<double> give_up_after(dialer_->sockets().network().patience_seconds);
  for (milliseconds silence = stream_tick; silence <= give_up_after; silence += stream_tick) {
    throw_if_interrupted();
    if (dialer_->closed()) fail("this process has stopped exchanging tensors");
    std::vector<zmq::message_t> frames = receive_frames(socket_, stream_tick);
    if (!frames.empty()) return frames;
    if (silence % reconnect_after == milliseconds{}) {
      open(/*reconnect=*/true);
    } else if (silence % probe_every == milliseconds{}) {
      send(Ask::probe);
    }
  }
  socket_.close();
  fail("it does not answer; it is gone, frozen or unreachable, or belongs to another run");
}

ChunkStream::Verdict ChunkStream::judge(const Reply& reply, const zmq::message_t& payload) const {
  if (reply.stream != request_.stream || reply.epoch != request_.epoch) return Verdict::nothing_new;
  if (reply.answer == Answer::failed) fail(reply.problem);
  if (reply.answer == Answer::status) return reply.sequence > received_ ? Verdict::damaged : Verdict::nothing_new;
  if (reply.answer != Answer::chunk) return Verdict::damaged;
  if (reply.sequence < received_) return Verdict::nothing_new;

  const bool in_place = reply.sequence == received_ && reply.item == request_.item && reply.offset == request_.offset &&
                        (reply.offset == 0 || reply.count == item_count_);
  if (!in_place) return Verdict::damaged;
  if (reply.count > (reply.item == names_item ? max_names_bytes : max_tensor_values)) {
    fail("they are past the limits of 2^32 values a tensor and 16 MB of names");
  }
  const std::size_t due =
      std::min<std::size_t>((reply.count - reply.offset) * value_bytes(reply.item, request_.bf16), chunk_bytes);
  return payload.size() == due && checksum(payload) == reply.checksum ? Verdict::next_chunk : Verdict::damaged;
}

void ChunkStream::advance(const Reply& reply, const zmq::message_t& payload) {
  item_count_ = reply.count;
  request_.offset += payload.size() / value_bytes(reply.item, request_.bf16);
  if (request_.offset == reply.count) {
    ++request_.item;
    request_.offset = 0;
  }
  if (++received_ % chunks_per_credit == 0) send(Ask::credit);
}

void ChunkStream::fail(const std::string& problem) const {
  throw TransferError("cannot fetch tensors from " + endpoint_ + ": " + problem);
}

}  // namespace troupe::transfer
