#pragma once

#include <caf/behavior.hpp>
#include <caf/error.hpp>
#include <caf/invoke_message_result.hpp>
#include <caf/mailbox_element.hpp>

#include <cstdint>
#include <unordered_map>
#include <utility>

namespace troupe {

/// The base of an actor that has thousands of requests unanswered. CAF 0.17 keeps their handlers in a vector, which it
/// searches for each request and shifts for each answer. Between messages, this keeps them in a hash table instead.
template <class Base>
class ManyRequests : public Base {
 public:
  using Base::Base;

  caf::invoke_message_result consume(caf::mailbox_element& message) override {
    if (auto answered = handlers_.extract(message.mid.integer_value())) {
      this->add_multiplexed_response_handler(message.mid, std::move(answered.mapped()));
    }
    const caf::invoke_message_result result = Base::consume(message);
    for (auto& [id, handler] : this->multiplexed_responses_) handlers_.emplace(id.integer_value(), std::move(handler));
    this->multiplexed_responses_.clear();
    return result;
  }

  bool cleanup(caf::error&& reason, caf::execution_unit* host) override {
    handlers_.clear();  // They may hold promises, which would keep the actor alive.
    return Base::cleanup(std::move(reason), host);
  }

 private:
  std::unordered_map<std::uint64_t, caf::behavior> handlers_;  ///< By the id of the answer.
};

}  // namespace troupe
