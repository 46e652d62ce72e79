#pragma once

#include <atomic>
#include <memory>
#include <string>

namespace troupe::testing {

/// Rewards each response with its length, over HTTP, on a free port of an address of this thread's network.
class RewardService {
 public:
  explicit RewardService(const std::string& address);
  ~RewardService();
  RewardService(const RewardService&) = delete;
  RewardService& operator=(const RewardService&) = delete;

  [[nodiscard]] const std::string& url() const { return url_; }

  std::atomic<int> outage_status = 0;  ///< If set, the answer to everything.

 private:
  struct Server;
  std::unique_ptr<Server> server_;
  std::string url_;
};

}  // namespace troupe::testing
