#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "engines/distributed/process_group.h"
#include "engines/network/transfer_error.h"
#include "engines/ops/common/tensors.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds longest_heartbeat{250};
constexpr milliseconds interrupt_latency{20};

/// The size of the host buffer through which a collective is staged, so that a large tensor needs no second copy.
constexpr std::int64_t staging_elements = std::int64_t{1} << 20;

/// A host buffer that is reused for each piece, since repeated allocations would fragment the heap.
class Staging {
 public:
  [[nodiscard]] at::Tensor shaped_like(const at::Tensor& like) {
    const auto bytes = static_cast<std::int64_t>(like.nbytes());
    if (!bytes_.defined() || bytes_.numel() < bytes) bytes_ = at::empty({bytes}, at::device(at::kCPU).dtype(at::kByte));
    return bytes_.narrow(0, 0, bytes).view(like.scalar_type()).view(like.sizes());
  }

 private:
  at::Tensor bytes_;
};

void reduce(c10d::Backend& backend, const at::Tensor& tensor, c10d::ReduceOp::RedOpType operation) {
  std::vector<at::Tensor> on_host{tensor.cpu()};
  backend.allreduce(on_host, {.reduceOp = operation})->wait();
  if (!tensor.is_cpu()) tensor.copy_(on_host.front());
}

/// Calls pass(a piece of `own`, the same piece of each rank's part of `whole`).
template <class Pass>
void for_each_piece(const at::Tensor& own, const at::Tensor& whole, std::int64_t ranks, const Pass& pass) {
  const std::int64_t step = std::max<std::int64_t>(1, staging_elements / ranks);
  for (std::int64_t first = 0; first < own.numel(); first += step) {
    pass(own.view(-1).slice(0, first, first + step), whole.view({ranks, -1}).slice(1, first, first + step));
  }
}

void gather(c10d::Backend& backend, const at::Tensor& own, const at::Tensor& whole, Staging& incoming) {
  for_each_piece(own, whole, backend.getSize(), [&](const at::Tensor& piece, const at::Tensor& parts) {
    at::Tensor sent = piece.to(at::kCPU, whole.scalar_type());
    at::Tensor received = incoming.shaped_like(parts).view(-1);
    backend._allgather_base(received, sent)->wait();
    parts.copy_(received.view_as(parts));
  });
}

/// A reduce-scatter by all-to-all. Gloo's own reduces the whole tensor on every rank, which doubles the traffic.
void scatter_sums(c10d::Backend& backend, const at::Tensor& whole, const at::Tensor& own, Staging& outgoing,
                  Staging& incoming) {
  for_each_piece(own, whole, backend.getSize(), [&](const at::Tensor& piece, const at::Tensor& parts) {
    at::Tensor sent = outgoing.shaped_like(parts).copy_(parts);
    at::Tensor received = incoming.shaped_like(parts);
    std::vector<std::int64_t> evenly;
    backend.alltoall_base(received, sent, evenly, evenly)->wait();
    piece.add_(received.sum(0, /*keepdim=*/false, at::kFloat).to(piece.device()));
  });
}

/// c10d's timeout cannot tell a busy rank from a dead one. So each rank's background thread holds a roll call (an
/// all-reduce of its queue's length) whenever it has work, and at every heartbeat if it has none. The threads run only
/// the collectives that all ranks have queued.
class RollCallGroup final : public ProcessGroup {
 public:
  RollCallGroup(const RankGroupSettings& settings, const DirectRoute& direct)
      : ProcessGroup(settings, direct),
        heartbeat_(std::min(longest_heartbeat, settings.silence_timeout / 4)),
        backend_(connect_gloo(settings)),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  Work all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    return start(tensor,
                 [tensor, reduction](c10d::Backend& backend) { reduce(backend, tensor, operation_of(reduction)); });
  }

  Work all_gather(const at::Tensor& own, const at::Tensor& whole) override {
    return start(whole, [this, own, whole](c10d::Backend& backend) { gather(backend, own, whole, incoming_); });
  }

  Work reduce_scatter(const at::Tensor& whole, const at::Tensor& own) override {
    return start(
        whole, [this, whole, own](c10d::Backend& backend) { scatter_sums(backend, whole, own, outgoing_, incoming_); });
  }

  void wait(Work work) override {
    std::unique_lock lock(mutex_);
    while (!progress_.wait_for(lock, interrupt_latency, [&] { return finished_ >= work || failure_; })) {
      throw_if_interrupted();
    }
    if (finished_ < work) throw TransferError(*failure_);
  }

 private:
  using Collective = std::function<void(c10d::Backend&)>;

  static constexpr std::int64_t leaving = -1;

  /// On a GPU the background thread copies on the caller's stream, and so after the kernels that make the tensors.
  Work start(const at::Tensor& tensor, Collective collective) {
    const auto on_stream = [stream = current_stream(tensor.device()),
                            run = std::move(collective)](c10d::Backend& backend) {
      const c10::StreamGuard guard(stream);
      run(backend);
    };
    const std::scoped_lock lock(mutex_);
    if (!failure_) queue_.emplace_back(on_stream);
    work_.notify_one();
    return ++started_;
  }

  void serve(const std::stop_token& stop) {
    const c10::AutoGradMode off(false);
    at::set_num_threads(1);  // This thread is outside the process's core budget.
    std::string failure = "another rank has left the group";
    try {
      for (std::int64_t ready = 0; ready != leaving; ready = call_roll(stop)) {
        for (; ready > 0; --ready) run_next();
      }
    } catch (const std::exception& error) {
      failure = std::string("lost contact with another rank: ") + error.what();
    }
    backend_.reset();  // Closing the connections tells the ranks that have not noticed yet.
    const std::scoped_lock lock(mutex_);
    failure_ = std::move(failure);
    queue_.clear();
    progress_.notify_all();
  }

  /// How many collectives every rank is ready for, or `leaving`.
  std::int64_t call_roll(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    work_.wait_for(lock, stop, heartbeat_, [this] { return !queue_.empty(); });
    const std::int64_t own = stop.stop_requested() ? leaving : std::ssize(queue_);
    lock.unlock();
    const at::Tensor ready = at::full({1}, own, at::device(at::kCPU).dtype(at::kLong));
    reduce(*backend_, ready, c10d::ReduceOp::MIN);
    return ready.item<std::int64_t>();
  }

  void run_next() {
    std::unique_lock lock(mutex_);
    const Collective& next = queue_.front();
    lock.unlock();
    next(*backend_);
    lock.lock();
    queue_.pop_front();
    ++finished_;
    progress_.notify_all();
  }

  milliseconds heartbeat_;
  c10::intrusive_ptr<c10d::Backend> backend_;  ///< Only the background thread uses it and the staging buffers.
  Staging outgoing_;
  Staging incoming_;
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::condition_variable progress_;
  std::deque<Collective> queue_;
  Work started_ = 0;
  Work finished_ = 0;
  std::optional<std::string> failure_;
  std::jthread thread_;
};

}  // namespace

std::shared_ptr<RankGroup> join_gloo_group(const RankGroupSettings& settings, const DirectRoute& route) {
  return std::make_shared<RollCallGroup>(settings, route);
}

}  // namespace troupe
