#pragma once

#include <coroutine>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "messages/supervision.h"

namespace troupe {

/// Lets one task wait for a condition: `while (!condition) co_await signal;`.
class Signal : public std::suspend_always {
 public:
  void await_suspend(std::coroutine_handle<> waiter) { waiter_ = waiter; }

  /// Resumes the waiting task, which may destroy the signal, so call it last.
  void notify() {
    if (waiter_) std::exchange(waiter_, nullptr).resume();
  }

 private:
  std::coroutine_handle<> waiter_;
};

/// Holds up one task, at `co_await gate;`, for as long as it is closed.
class Gate {
 public:
  void close() { closed_ = true; }

  /// Resumes the waiting task, so call it last.
  void open() {
    closed_ = false;
    opened_.notify();
  }

  [[nodiscard]] bool await_ready() const { return !closed_; }
  void await_suspend(std::coroutine_handle<> waiter) { opened_.await_suspend(waiter); }
  void await_resume() const {}

 private:
  bool closed_ = false;
  Signal opened_;
};

/// The answer to a request that is already on its way. Take it once, with `co_await` or with `then`.
template <class T>
class [[nodiscard]] Reply {
 public:
  void deliver(T value) const {
    if (state_->receiver) {
      state_->receiver(std::move(value));
    } else {
      state_->value = std::move(value);
      state_->arrived.notify();
    }
  }

  /// Passes the answer to `receiver`. Call this before the task next waits, since the answer could come then.
  void then(std::function<void(T)> receiver) const { state_->receiver = std::move(receiver); }

  /// An error then goes to `handler`, and does not end the run. Call it before the task next waits.
  void otherwise(std::function<void(const Failure&)> handler) const { state_->handler = std::move(handler); }

  /// Passes `failure` to the `otherwise` handler. False if there is none.
  [[nodiscard]] bool refuse(const Failure& failure) const {
    if (!state_->handler) return false;
    state_->handler(failure);
    return true;
  }

  [[nodiscard]] bool await_ready() const { return state_->value.has_value(); }
  void await_suspend(std::coroutine_handle<> waiter) const { state_->arrived.await_suspend(waiter); }
  T await_resume() const { return std::move(state_->value).value(); }

 private:
  struct State {
    std::optional<T> value;
    std::function<void(T)> receiver;
    std::function<void(const Failure&)> handler;
    Signal arrived;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace troupe
