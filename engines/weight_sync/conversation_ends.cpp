#include "engines/weight_sync/conversation_ends.h"

#include <array>
#include <utility>

#include "engines/support/interrupt.h"

namespace troupe::transfer {
namespace {

using std::chrono::milliseconds;

/// Time is counted in these, not by the clock, so that an end that was suspended does not blame the other.
constexpr milliseconds tick{100};

}  // namespace

CallersEnd::CallersEnd(std::shared_ptr<Dialer> dialer, std::string endpoint)
    : dialer_(std::move(dialer)),
      endpoint_(std::move(endpoint)),
      socket_(dialer_->sockets().connect(zmq::socket_type::dealer, endpoint_, max_names_bytes)) {}

CallersEnd::~CallersEnd() {
  dialer_->notify(endpoint_, {.ask = Ask::close, .stream = request_.stream});
}

void CallersEnd::say(const std::string& words) {
  std::array frames{zmq::message_t(words), seal(request_)};
  send_frames(socket_, frames);
  ++request_.epoch;
}

std::optional<std::string> CallersEnd::hear(milliseconds patience) {
  const std::chrono::duration<double> give_up_after(dialer_->sockets().network().patience_seconds);
  for (milliseconds waited{}, silence{}; waited < patience;) {
    throw_if_interrupted();
    if (dialer_->closed()) throw TransferError("this process has stopped exchanging tensors");
    const std::vector<zmq::message_t> frames = receive_frames(socket_, tick);
    if (frames.empty()) {
      waited += tick;
      silence += tick;
      if (silence > give_up_after) throw TransferError("it does not answer; it is gone, frozen or unreachable");
      std::array probe{seal(Request{.ask = Ask::probe, .stream = request_.stream})};
      send_frames(socket_, probe);
      continue;
    }
    const std::optional<Reply> reply = frames.size() == 2 ? unseal_reply(frames[0]) : std::nullopt;
    if (reply && reply->answer == Answer::chunk) return frames[1].to_string();
    if (reply && reply->answer == Answer::failed) throw TransferError(reply->problem);
    if (!reply || reply->answer != Answer::status) throw TransferError("the connection was lost");
    silence = {};
  }
  return std::nullopt;
}

HostsEnd::HostsEnd(ConversationHost host, FindOffer find, std::function<void()> wake)
    : wake_(std::move(wake)), thread_([this, hold = std::move(host), offers = std::move(find)](std::stop_token stop) {
        const InterruptScope interruptible(std::move(stop));
        std::string ending = "it has hung up";
        try {
          hold(*this, offers);
        } catch (const std::exception& error) {
          ending = error.what();
        }
        post({.header = {.answer = Answer::failed, .problem = ending.substr(0, max_problem_bytes)}});
      }) {}

void HostsEnd::say(const std::string& words) {
  post({.payload = zmq::message_t(words)});
}

std::optional<std::string> HostsEnd::hear(milliseconds patience) {
  std::unique_lock lock(mutex_);
  for (milliseconds waited{}; waited < patience; waited += tick) {
    throw_if_interrupted();
    if (!delivered_.wait_for(lock, tick, [this] { return !heard_.empty(); })) continue;
    std::string words = std::move(heard_.front());
    heard_.pop_front();
    return words;
  }
  return std::nullopt;
}

void HostsEnd::deliver(std::string words) {
  const std::scoped_lock lock(mutex_);
  heard_.push_back(std::move(words));
  delivered_.notify_one();
}

std::vector<Chunk> HostsEnd::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(said_, {});
}

void HostsEnd::post(Chunk chunk) {
  const std::scoped_lock lock(mutex_);
  said_.push_back(std::move(chunk));
  wake_();
}

}  // namespace troupe::transfer
