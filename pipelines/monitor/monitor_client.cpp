#include "pipelines/monitor/monitor_client.h"

#include <cerrno>
#include <utility>

#include "engines/network/secure_sockets.h"
#include "engines/support/error.h"
#include "engines/support/interrupt.h"
#include "messages/codec.h"
#include "pipelines/monitor/run_state.h"

namespace troupe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t max_answer_bytes = 64'000'000;
constexpr int wait_slice_ms = 100;

/// A pulse from the feed may be as old as the last poll, so it is used only if that poll was this recent.
constexpr std::chrono::seconds fresh{1};

/// Tries again when a signal, such as a terminal's resize, interrupts `operation`.
template <class Operation>
bool uninterrupted(Operation operation) {
  while (true) {
    try {
      return operation().has_value();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

class Client final : public MonitorClient {
 public:
  Client(std::string address, const std::optional<RunKeys>& keys)
      : address_(std::move(address)), sockets_({.keys = keys}) {}

  Pulse pulse() override {
    if (!greeted_) subscribe();
    zmq::message_t newest;
    for (zmq::message_t next; feed_ && uninterrupted([&] { return feed_.recv(next, zmq::recv_flags::dontwait); });) {
      newest.swap(next);
    }
    const Clock::time_point now = Clock::now();
    const bool is_fresh = now - std::exchange(looked_at_, now) < fresh;
    if (!newest.empty()) {
      auto fed = decode_message<Pulse>(newest.to_string_view());
      // A run's final status is valid at any age, and a run that has ended answers no request.
      if (is_fresh || has_ended(fed.status.state)) return fed;
    }
    return ask<Pulse>({.topic = Topic::pulse});
  }

  Timeline timeline() override { return ask<Timeline>({.topic = Topic::timeline}); }
  CommandReply command(const Command& command) override {
    return ask<CommandReply>({.topic = Topic::command, .command = command});
  }
  History history(const std::string& metric) override {
    return ask<History>({.topic = Topic::history, .metric = metric});
  }
  LogPage logs(const LogQuery& query) override { return ask<LogPage>({.topic = Topic::logs, .logs = query}); }

  SamplePage samples(const SampleQuery& query) override {
    return ask<SamplePage>({.topic = Topic::samples, .samples = query});
  }

  SampleGroup group(std::int64_t offset, bool evaluation) override {
    return ask<SampleGroup>({.topic = Topic::group, .samples = {.filter = {.evaluation = evaluation}, .from = offset}});
  }

 private:
  /// Through a tunnel the feed's address means nothing, so there each pulse is asked for.
  void subscribe() {
    const auto greeting = ask<Greeting>({.topic = Topic::greeting});
    greeted_ = true;
    if (greeting.address != address_) return;
    feed_ = sockets_.connect(zmq::socket_type::sub, greeting.feed, max_answer_bytes);
    feed_.set(zmq::sockopt::subscribe, "");
  }

  template <class Answer>
  Answer ask(const Question& question) {
    return decode_message<Answer>(exchange(encode_message(question)).to_string_view());
  }

  zmq::message_t exchange(const std::string& request) {
    if (!commands_) connect();
    zmq::message_t failure;
    zmq::message_t body;
    if (!uninterrupted([&] { return commands_.send(zmq::buffer(request), zmq::send_flags::none); }) ||
        !await_reply(failure) || !failure.more() || !uninterrupted([&] { return commands_.recv(body); })) {
      commands_.close();  // This also cancels a request that has not been sent.
      throw NoAnswer("no answer from " + address_ + " in " + std::to_string(patience.count()) + " s");
    }
    if (!failure.empty()) throw std::runtime_error(failure.to_string());
    return body;
  }

  /// Waits a little at a time, so that a console can be closed while its run is frozen.
  bool await_reply(zmq::message_t& first_frame) {
    for (const Clock::time_point deadline = Clock::now() + patience; Clock::now() < deadline;) {
      if (uninterrupted([&] { return commands_.recv(first_frame); })) return true;
      throw_if_interrupted();
    }
    // This process may itself have been suspended, with the reply waiting.
    return uninterrupted([&] { return commands_.recv(first_frame); });
  }

  void connect() try {
    const auto limit = static_cast<int>(std::chrono::milliseconds(patience).count());
    commands_ = sockets_.connect(zmq::socket_type::req, address_, max_answer_bytes);
    commands_.set(zmq::sockopt::sndtimeo, limit);
    commands_.set(zmq::sockopt::rcvtimeo, wait_slice_ms);
  } catch (const zmq::error_t& error) {
    throw InputError(address_ + ": " + error.what() + "; give an address as HOST:PORT");
  }

  std::string address_;
  SecureSockets sockets_;
  zmq::socket_t commands_;
  zmq::socket_t feed_;
  bool greeted_ = false;
  Clock::time_point looked_at_;
};

}  // namespace

std::unique_ptr<MonitorClient> connect_to_monitor(const std::string& address, const std::optional<RunKeys>& keys) {
  return std::make_unique<Client>(address, keys);
}

}  // namespace troupe
