#include "engines/hub/download_progress.h"

#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <iostream>
#include <utility>

namespace troupe {
namespace {

constexpr std::uint64_t smallest_shown = 5'000'000;
constexpr std::chrono::milliseconds terminal_interval{200};
constexpr std::chrono::milliseconds log_interval{10'000};

double megabytes(std::uint64_t bytes) {
  return static_cast<double>(bytes) / 1.0e6;
}

}  // namespace

DownloadProgress::DownloadProgress(std::string file, std::uint64_t done, std::uint64_t size)
    : file_(std::move(file)),
      done_at_start_(done),
      size_(size),
      visible_(size >= smallest_shown),
      terminal_(::isatty(STDERR_FILENO) != 0) {
  if (visible_) show(done);
}

DownloadProgress::~DownloadProgress() {
  if (visible_ && terminal_) std::cerr << '\n';
}

void DownloadProgress::update(std::uint64_t done) {
  const bool due = Clock::now() - shown_ >= (terminal_ ? terminal_interval : log_interval);
  if (visible_ && (due || done == size_)) show(done);
}

void DownloadProgress::show(std::uint64_t done) {
  shown_ = Clock::now();
  std::string line = fmt::format("downloading {}: {:.0f} of {:.0f} MB", file_, megabytes(done), megabytes(size_));
  if (done > done_at_start_) {
    const std::chrono::duration<double> elapsed = shown_ - start_;
    line += fmt::format(", {:.1f} MB/s", megabytes(done - done_at_start_) / elapsed.count());
  }
  std::cerr << (terminal_ ? "\r" + line + "\033[K" : line + "\n");
}

}  // namespace troupe
