#include "engines/distributed/collective_gate.h"

#include <exception>
#include <thread>

#include "engines/support/interrupt.h"

namespace troupe {

CollectiveGate& CollectiveGate::of_process() {
  static CollectiveGate gate;
  return gate;
}

void CollectiveGate::launch(const void* group, const std::function<IsDone()>& start) {
  std::unique_lock lock(mutex_);
  transfer_ended_.wait(lock, [this] { return transfers_ == 0; });
  ++launching_;
  lock.unlock();  // A group's first collective may wait for the other ranks to launch theirs.
  IsDone is_done;
  std::exception_ptr failure;
  try {
    is_done = start();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --launching_;
  if (failure) std::rethrow_exception(failure);
  last_launched_[group] = std::move(is_done);
}

void CollectiveGate::forget(const void* group) {
  const std::scoped_lock lock(mutex_);
  last_launched_.erase(group);
}

bool CollectiveGate::collectives_are_done() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(last_launched_, [](const auto& entry) { return entry.second(); });
  return launching_ == 0 && last_launched_.empty();
}

CollectiveGate::Transfer::Transfer(CollectiveGate& gate) : gate_(gate) {
  constexpr std::chrono::microseconds poll_interval{200};
  {
    const std::scoped_lock lock(gate_.mutex_);
    ++gate_.transfers_;
  }
  try {
    while (!gate_.collectives_are_done()) {
      throw_if_interrupted();
      std::this_thread::sleep_for(poll_interval);
    }
  } catch (...) {
    leave();
    throw;
  }
}

void CollectiveGate::Transfer::leave() {
  const std::scoped_lock lock(gate_.mutex_);
  --gate_.transfers_;
  gate_.transfer_ended_.notify_all();
}

}  // namespace troupe
