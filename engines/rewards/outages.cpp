#include "engines/rewards/outages.h"

#include <algorithm>
#include <random>

#include "engines/support/pause.h"

namespace troupe {
namespace {

constexpr double longest_back_off = 10.0;

/// Keeps groups that failed together from retrying together.
double jitter() {
  std::random_device source;
  return std::uniform_real_distribution(0.75, 1.0)(source);
}

}  // namespace

Outages::Wait::~Wait() {
  const std::scoped_lock lock(outages_.mutex_);
  if (entry_) outages_.causes_.erase(*entry_);
}

bool Outages::Wait::pause(const std::string& cause, double seconds, std::chrono::seconds least) {
  seconds_ += seconds;
  const double left = outages_.limit_seconds_ - seconds_;
  if (left <= 0.0) return false;
  {
    const std::scoped_lock lock(outages_.mutex_);
    if (!entry_) entry_ = outages_.causes_.emplace(outages_.causes_.end());
    **entry_ = cause;
  }
  const double length = std::min(left, std::max(back_off_ * jitter(), static_cast<double>(least.count())));
  pause_for(std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(length)));
  seconds_ += length;
  back_off_ = std::min(2 * back_off_, longest_back_off);
  return true;
}

std::string Outages::cause() const {
  const std::scoped_lock lock(mutex_);
  return causes_.empty() ? "" : causes_.front();
}

}  // namespace troupe
