#pragma once

#include <coroutine>
#include <list>
#include <utility>
#include <variant>

namespace troupe {

/// A coroutine on the controller's thread. It begins when it is first awaited or started, and is abandoned where it
/// waits when it is destroyed.
///
/// An exception is not kept for whoever awaits the task. It leaves through the call that resumed it, and so ends the
/// run at once, even from a task in the background.
template <class T = std::monostate>
class [[nodiscard]] Task {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct ResumeWaiter : std::suspend_always {
    [[nodiscard]] std::coroutine_handle<> await_suspend(Handle task) const noexcept { return task.promise().waiter; }
  };

  struct promise_type {
    T result{};
    std::coroutine_handle<> waiter = std::noop_coroutine();

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    ResumeWaiter final_suspend() noexcept { return {}; }
    void return_value(T value) { result = std::move(value); }
    void unhandled_exception() { throw; }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)), started_(other.started_) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  /// Runs it up to its first wait. It then goes on by itself, and can be awaited later.
  void start() {
    if (!std::exchange(started_, true)) handle_.resume();
  }

  [[nodiscard]] bool done() const { return handle_.done(); }

  /// A separate object from the task, since GCC 12 copies an awaiter that a call returns by reference.
  struct Awaiter {
    Task* task;

    bool await_ready() {
      task->start();
      return task->done();
    }
    void await_suspend(std::coroutine_handle<> waiter) { task->handle_.promise().waiter = waiter; }
    T await_resume() { return std::move(task->handle_.promise().result); }
  };

  Awaiter operator co_await() { return {this}; }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
  bool started_ = false;
};

/// Owns tasks that nobody awaits.
class BackgroundTasks {
 public:
  void start(Task<> task) {
    // Sweeping only when the list has doubled keeps a start at constant cost.
    if (tasks_.size() >= sweep_at_) {
      tasks_.remove_if([](const Task<>& each) { return each.done(); });
      sweep_at_ = 2 * tasks_.size() + 1;
    }
    tasks_.emplace_back(std::move(task)).start();
  }

 private:
  std::list<Task<>> tasks_;
  std::size_t sweep_at_ = 0;
};

}  // namespace troupe
