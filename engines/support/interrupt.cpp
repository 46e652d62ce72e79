#include "engines/support/interrupt.h"

#include <utility>

namespace troupe {
namespace {
thread_local std::stop_token current_token;
}  // namespace

InterruptScope::InterruptScope(std::stop_token token) : outer_(std::exchange(current_token, std::move(token))) {}

InterruptScope::~InterruptScope() {
  current_token = std::move(outer_);
}

std::stop_token interrupt_token() {
  return current_token;
}

void throw_if_interrupted() {
  if (current_token.stop_requested()) throw Interrupted();
}

}  // namespace troupe
