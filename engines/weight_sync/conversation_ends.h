#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "engines/weight_sync/chunk_stream.h"
#include "engines/weight_sync/conversation.h"

namespace troupe::transfer {

class CallersEnd final : public Conversation {
 public:
  CallersEnd(std::shared_ptr<Dialer> dialer, std::string endpoint);
  ~CallersEnd() override;
  CallersEnd(const CallersEnd&) = delete;
  CallersEnd& operator=(const CallersEnd&) = delete;

  void say(const std::string& words) override;
  std::optional<std::string> hear(std::chrono::milliseconds patience) override;

 private:
  std::shared_ptr<Dialer> dialer_;
  std::string endpoint_;
  zmq::socket_t socket_;
  Request request_{.ask = Ask::say, .stream = random_id()};
};

/// The server's thread passes messages to and from the host's, and never waits for it.
class HostsEnd final : public Conversation {
 public:
  /// `wake` is called whenever there is something to take.
  HostsEnd(ConversationHost host, FindOffer find, std::function<void()> wake);

  void say(const std::string& words) override;
  std::optional<std::string> hear(std::chrono::milliseconds patience) override;

  void deliver(std::string words);

  /// The last that it ever gives is a failure, and then the thread is over.
  std::vector<Chunk> take();
  void stop() { thread_.request_stop(); }

 private:
  void post(Chunk chunk);

  std::function<void()> wake_;
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::deque<std::string> heard_;
  std::vector<Chunk> said_;
  std::jthread thread_;
};

}  // namespace troupe::transfer
