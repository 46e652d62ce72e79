#include "engines/weight_sync/tensor_server.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "engines/weight_sync/chunk_stream.h"

namespace troupe::transfer {
namespace {

constexpr long sweep_milliseconds = 100;
/// An active receiver asks for more chunks far sooner than this.
constexpr std::chrono::seconds stalled_after{2};
/// So that a flood of requests cannot keep chunks from going out.
constexpr int requests_per_poll = 256;

}  // namespace

TensorServer::TensorServer(SecureSockets& sockets, Offers& offers, ServerLimits limits)
    : offers_(offers),
      limits_(limits),
      socket_(sockets.listen(zmq::socket_type::router, max_header_bytes)),
      endpoint_(SecureSockets::endpoint_of(socket_)),
      wakeups_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot serve tensors") {
  thread_ = std::jthread([this](std::stop_token stop) { serve(std::move(stop)); });
}

TensorServer::~TensorServer() {
  thread_.request_stop();
  wake();
  thread_.join();
  close_where([](std::uint64_t, const Stream&) { return true; });
  stopping_.clear();
}

void TensorServer::set_link_sender(std::shared_ptr<LinkSender> links) {
  const std::scoped_lock lock(links_mutex_);
  links_ = std::move(links);
}

void TensorServer::wake() const {
  ::eventfd_write(wakeups_.get(), 1);
}

void TensorServer::serve(std::stop_token stop) {
  while (!stop.stop_requested()) {
    std::array<zmq_pollitem_t, 2> events{
        {{socket_.handle(), 0, ZMQ_POLLIN, 0}, {nullptr, wakeups_.get(), ZMQ_POLLIN, 0}}};
    zmq_poll(events.data(), events.size(), streams_.empty() && stopping_.empty() ? -1 : sweep_milliseconds);
    eventfd_t wakeups = 0;
    if (events[1].revents != 0) ::eventfd_read(wakeups_.get(), &wakeups);

    for (int handled = 0; handled < requests_per_poll; ++handled) {
      const std::vector<zmq::message_t> frames = receive_frames(socket_, {});
      if (frames.empty()) break;
      if (const std::optional<Request> request = unseal_request(frames.back()))
        handle(frames.front().to_string(), *request);
    }
    for (auto& [id, stream] : streams_) {
      for (Chunk& chunk : stream.source->take()) {
        ++stream.sent;
        send(stream.peer, std::move(chunk));
      }
    }
    for (auto& [id, stream] : streams_) {
      if (stream.source->is_on_link()) stream.heard = Clock::now();
    }
    const Clock::time_point idle_since = Clock::now() - limits_.idle_timeout;
    close_where(
        [&](std::uint64_t, const Stream& stream) { return stream.heard < idle_since || stream.source->stopped(); });
    limit_lingering_offers();
    std::erase_if(stopping_, [](const auto& source) { return source->stopped(); });
  }
}

void TensorServer::handle(const std::string& peer, const Request& request) {
  if (request.ask == Ask::open) {
    open(peer, request);
    return;
  }
  if (request.ask == Ask::close || request.ask == Ask::release) {
    if (request.ask == Ask::release) offers_.release(request.offer);
    close_where([&](std::uint64_t id, const Stream&) { return id == request.stream; });
    answer(peer, request, {.answer = Answer::noted});
    return;
  }
  const auto found = streams_.find(request.stream);
  if (found == streams_.end() || found->second.epoch != request.epoch) {
    answer(peer, request, {.answer = Answer::lost});
    return;
  }
  Stream& stream = found->second;
  stream.peer = peer;
  stream.heard = Clock::now();
  stream.source->raise_limit(std::min(request.limit, stream.sent + window));
  if (request.ask == Ask::probe) answer(peer, request, {.answer = Answer::status, .sequence = stream.sent});
}

void TensorServer::open(const std::string& peer, const Request& request) {
  auto found = streams_.find(request.stream);
  try {
    if (found == streams_.end()) found = streams_.emplace(request.stream, start_stream(request.offer)).first;
  } catch (const std::runtime_error& error) {
    answer(peer, request, {.answer = Answer::failed, .problem = error.what()});
    return;
  }
  Stream& stream = found->second;
  if (request.epoch <= stream.epoch) return;
  stream.peer = peer;
  stream.epoch = request.epoch;
  stream.sent = 0;
  stream.heard = Clock::now();
  Request bounded = request;
  bounded.limit = std::min(request.limit, window);
  stream.source->open(bounded);
}

TensorServer::Stream TensorServer::start_stream(std::uint64_t offer) {
  if (streams_.size() >= limits_.streams) throw std::runtime_error("it has too many transfers at once");
  std::shared_ptr<PinnedOffer> pin;
  for (const auto& [id, stream] : streams_) {
    if (stream.offer == offer) pin = stream.pin;
  }
  if (!pin) {
    std::shared_ptr<const NamedTensors> tensors = offers_.find(offer);
    if (!tensors) throw std::runtime_error("it no longer holds them");
    pin = std::make_shared<PinnedOffer>(std::move(tensors));
  }
  const std::scoped_lock lock(links_mutex_);
  return {.offer = offer, .pin = pin, .source = std::make_unique<ChunkSource>(pin, [this] { wake(); }, links_)};
}

void TensorServer::send(const std::string& peer, Chunk chunk) {
  std::array frames{zmq::message_t(peer), seal(chunk.header), std::move(chunk.payload)};
  send_frames(socket_, frames);
}

void TensorServer::answer(const std::string& peer, const Request& request, Reply reply) {
  reply.stream = request.stream;
  reply.epoch = request.epoch;
  send(peer, {.header = std::move(reply)});
}

void TensorServer::close_where(const std::function<bool(std::uint64_t id, const Stream&)>& ends) {
  for (auto& [id, stream] : streams_) {
    if (!ends(id, stream)) continue;
    stream.source->stop();
    stopping_.push_back(std::move(stream.source));
  }
  std::erase_if(streams_, [](const auto& entry) { return !entry.second.source; });
}

void TensorServer::limit_lingering_offers() {
  std::map<std::uint64_t, Clock::time_point> last_heard;
  for (const auto& [id, stream] : streams_) {
    if (stream.pin->is_last_holder()) last_heard[stream.offer] = std::max(last_heard[stream.offer], stream.heard);
  }
  while (last_heard.size() > limits_.lingering_offers) {
    // A stalled transfer is dropped first, and otherwise the newest, so that however slow they all are, some finish.
    auto dropped = std::ranges::min_element(last_heard, {}, [](const auto& entry) { return entry.second; });
    if (Clock::now() - dropped->second < stalled_after) dropped = std::prev(last_heard.end());
    close_where([&](std::uint64_t, const Stream& stream) { return stream.offer == dropped->first; });
    last_heard.erase(dropped);
  }
}

}  // namespace troupe::transfer
