#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace troupe {

/// Reports a large download on standard error: one line that is redrawn on a terminal, a line now and then in a log.
class DownloadProgress {
 public:
  DownloadProgress(std::string file, std::uint64_t done, std::uint64_t size);
  ~DownloadProgress();
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  void update(std::uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void show(std::uint64_t done);

  std::string file_;
  std::uint64_t done_at_start_;
  std::uint64_t size_;
  bool visible_;
  bool terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_;
};

}  // namespace troupe
