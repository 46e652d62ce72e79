#pragma once

#include <stdexcept>
#include <stop_token>

namespace troupe {

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

/// While it lives, a stop request on `token` ends this thread's computation at its next `throw_if_interrupted`.
class InterruptScope {
 public:
  explicit InterruptScope(std::stop_token token);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::stop_token outer_;
};

void throw_if_interrupted();

/// This thread's token, for work that another thread does on its behalf.
std::stop_token interrupt_token();

}  // namespace troupe
