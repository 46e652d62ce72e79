#include <ATen/ops/empty.h>

#include <deque>
#include <mutex>
#include <utility>

#include "engines/distributed/collective_gate.h"
#include "engines/distributed/process_group.h"
#include "engines/network/transfer_error.h"

namespace troupe {
namespace {

template <class Call>
auto with_ranks(const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw TransferError(std::string("lost contact with another rank: ") + error.what());
  }
}

/// Calls the backend from the caller's thread, so that on a GPU each collective follows the kernels that made its
/// input, and the host never waits.
class DirectGroup final : public ProcessGroup {
 public:
  DirectGroup(const RankGroupSettings& settings, const DirectRoute& direct, c10::intrusive_ptr<c10d::Backend> backend,
              std::shared_ptr<RankGroup> host)
      : ProcessGroup(settings, direct), backend_(std::move(backend)), host_(std::move(host)) {}

  ~DirectGroup() override { CollectiveGate::of_process().forget(this); }
  DirectGroup(const DirectGroup&) = delete;
  DirectGroup& operator=(const DirectGroup&) = delete;

  Work all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    if (!route().carries(tensor)) return on_host(host_->all_reduce(tensor, reduction));
    std::vector<at::Tensor> tensors{tensor.detach()};
    return start([&] { return backend_->allreduce(tensors, {.reduceOp = operation_of(reduction)}); });
  }

  Work all_gather(const at::Tensor& own, const at::Tensor& whole) override {
    if (!route().carries(whole)) return on_host(host_->all_gather(own, whole));
    at::Tensor received = whole.detach().view(-1);
    at::Tensor sent = own.detach().view(-1).to(received.device(), received.scalar_type());
    return start([&] { return backend_->_allgather_base(received, sent); });
  }

  Work reduce_scatter(const at::Tensor& whole, const at::Tensor& own) override {
    if (!route().carries(whole)) return on_host(host_->reduce_scatter(whole, own));
    at::Tensor sent = whole.detach().view(-1).to(own.scalar_type());  // So that fp32 sums are made in fp32.
    at::Tensor sums = at::empty({own.numel()}, sent.options());
    return start([&] { return backend_->_reduce_scatter_base(sums, sent); },
                 [sums, total = own.detach().view(-1)] { total.add_(sums.to(total.device())); });
  }

  void wait(Work work) override {
    const std::scoped_lock lock(mutex_);
    for (; finished_ < work; ++finished_) {
      completions_.front()();
      completions_.pop_front();
    }
  }

 private:
  using Completion = std::function<void()>;

  Work on_host(Work work) {
    const std::scoped_lock lock(mutex_);
    return add([this, work] { host_->wait(work); });
  }

  template <class Collective>
  Work start(const Collective& collective, Completion then = {}) {
    const std::scoped_lock lock(mutex_);
    c10::intrusive_ptr<c10d::Work> work;
    CollectiveGate::of_process().launch(this, [&] {
      work = with_ranks(collective);
      return [work] { return work->isCompleted(); };
    });
    return add([work, last = std::move(then)] {
      with_ranks([&] { work->wait(); });
      if (last) last();
    });
  }

  Work add(Completion completion) {
    completions_.push_back(std::move(completion));
    return finished_ + std::ssize(completions_);
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
  std::shared_ptr<RankGroup> host_;
  std::mutex mutex_;                    ///< Autograd calls from a thread of its own.
  std::deque<Completion> completions_;  ///< For each collective not yet waited for, the function that completes it.
  Work finished_ = 0;
};

}  // namespace

std::shared_ptr<RankGroup> make_direct_group(const RankGroupSettings& settings, const DirectRoute& route,
                                             c10::intrusive_ptr<c10d::Backend> backend,
                                             std::shared_ptr<RankGroup> host) {
  return std::make_shared<DirectGroup>(settings, route, std::move(backend), std::move(host));
}

}  // namespace troupe
