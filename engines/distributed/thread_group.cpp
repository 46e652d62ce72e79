#include "engines/distributed/thread_group.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
#include <c10/core/StreamGuard.h>

#include <atomic>
#include <barrier>
#include <exception>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "engines/ops/common/tensors.h"

namespace troupe {

class ThreadGroup::SharedState {
 public:
  explicit SharedState(std::size_t size) : published_(size), task_barrier_(static_cast<std::ptrdiff_t>(size)) {
    for (std::size_t rank = 1; rank < size; ++rank) {
      threads_.emplace_back([this, rank] {
        for (task_barrier_.arrive_and_wait(); task_ != nullptr; task_barrier_.arrive_and_wait()) run_task(rank);
      });
    }
  }

  [[nodiscard]] std::int64_t size() const { return std::ssize(published_); }

  void run(const std::function<void(std::size_t)>& task) {
    task_ = &task;
    failed_ = false;
    collectives_.emplace(size());
    task_barrier_.arrive_and_wait();
    run_task(0);
    task_ = nullptr;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void close() {
    task_barrier_.arrive_and_wait();
    threads_.clear();
  }

  /// Applies `pick` to each rank's tensor, and stacks the results on this rank's device.
  template <class Pick>
  at::Tensor exchange(std::size_t rank, const at::Tensor& own, const Pick& pick) {
    published_[rank] = {.tensor = own, .stream = current_stream(own.device())};
    wait_for_ranks();
    std::vector<at::Tensor> parts;
    parts.reserve(published_.size());
    for (const auto& [tensor, stream] : published_) {
      const c10::StreamGuard after_its_kernels(stream);
      parts.push_back(pick(tensor).to(own.device()));
    }
    at::Tensor all = at::stack(parts);
    wait_for_ranks();
    published_[rank].tensor.reset();
    return all;
  }

 private:
  struct Published {
    at::Tensor tensor;
    c10::Stream stream{c10::Stream::DEFAULT, at::kCPU};
  };

  void run_task(std::size_t rank) {
    try {
      (*task_)(rank);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    collectives_.value().arrive_and_drop();
    task_barrier_.arrive_and_wait();
  }

  void wait_for_ranks() {
    collectives_.value().arrive_and_wait();
    if (failed_) throw std::runtime_error("another thread of the group has failed");
  }

  std::vector<Published> published_;
  const std::function<void(std::size_t)>* task_ = nullptr;  ///< Null tells the threads to end.
  std::barrier<> task_barrier_;
  std::optional<std::barrier<>> collectives_;  ///< A new one for each task, since ranks drop out of it as they end.
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

/// One rank of the group. Its collectives are synchronous.
class ThreadGroup::Member final : public RankGroup {
 public:
  Member(std::shared_ptr<SharedState> shared, std::size_t rank) : shared_(std::move(shared)), rank_(rank) {}

  [[nodiscard]] std::int64_t rank() const override { return static_cast<std::int64_t>(rank_); }
  [[nodiscard]] std::int64_t size() const override { return shared_->size(); }

  Work all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    const at::Tensor all = shared_->exchange(rank_, tensor, std::identity());
    tensor.copy_(reduction == Reduction::sum ? all.sum(0) : all.amax(0));
    return 0;
  }

  Work all_gather(const at::Tensor& own, const at::Tensor& whole) override {
    whole.copy_(shared_->exchange(rank_, own, std::identity()).view_as(whole));
    return 0;
  }

  Work reduce_scatter(const at::Tensor& whole, const at::Tensor& own) override {
    const auto own_part = [this](const at::Tensor& tensor) { return tensor.view({size(), -1})[rank()]; };
    own.add_(shared_->exchange(rank_, whole, own_part).sum(0).view_as(own));
    return 0;
  }

  void wait(Work /*work*/) override {}

  std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& /*members*/) override {
    throw std::logic_error("a group of threads cannot be divided");
  }

 private:
  std::shared_ptr<SharedState> shared_;
  std::size_t rank_;
};

ThreadGroup::ThreadGroup(std::size_t size) : shared_(size > 1 ? std::make_shared<SharedState>(size) : nullptr) {}

ThreadGroup::~ThreadGroup() {
  if (shared_) shared_->close();
}

std::shared_ptr<RankGroup> ThreadGroup::group(std::size_t rank) const {
  return shared_ ? std::make_shared<Member>(shared_, rank) : nullptr;
}

void ThreadGroup::run(const std::function<void(std::size_t)>& task) {
  if (shared_) {
    shared_->run(task);
  } else {
    task(0);
  }
}

}  // namespace troupe
