#include "engines/ranks/rank_group.h"

// The only file that sees Gloo's headers. They may be older than the Gloo inside LibTorch, so it uses no Gloo type.
#ifndef USE_C10D_GLOO
#define USE_C10D_GLOO
#endif
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "engines/comm/transfer_error.h"
#include "engines/support/interrupt.h"

namespace troupe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds longest_heartbeat{250};
constexpr milliseconds interrupt_latency{20};

/// Of the host memory through which a collective passes, so that it needs no second copy of a large tensor.
constexpr std::int64_t staging_elements = std::int64_t{1} << 20;

class PrefixedRendezvous final : public Rendezvous {
 public:
  PrefixedRendezvous(std::shared_ptr<Rendezvous> table, std::string prefix)
      : table_(std::move(table)), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::string& value) override { table_->set(prefix_ + key, value); }
  std::string get(const std::string& key) override { return table_->get(prefix_ + key); }

 private:
  std::shared_ptr<Rendezvous> table_;
  std::string prefix_;
};

/// Gloo only sets and gets.
class RendezvousStore final : public c10d::Store {
 public:
  explicit RendezvousStore(std::shared_ptr<Rendezvous> table) : table_(std::move(table)) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<RendezvousStore>(table_); }

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override {
    table_->set(key, {value.begin(), value.end()});
  }

  std::vector<std::uint8_t> get(const std::string& key) override {
    const std::string value = table_->get(key);
    return {value.begin(), value.end()};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) table_->get(key);
  }

  void wait(const std::vector<std::string>& keys, const milliseconds& /*timeout*/) override { wait(keys); }
  std::int64_t add(const std::string& /*key*/, std::int64_t /*value*/) override { refuse(); }
  bool deleteKey(const std::string& /*key*/) override { refuse(); }
  bool check(const std::vector<std::string>& /*keys*/) override { refuse(); }
  std::int64_t getNumKeys() override { refuse(); }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("a rendezvous can only set and get"); }

  std::shared_ptr<Rendezvous> table_;
};

c10::intrusive_ptr<c10d::Backend> connect_gloo(const RankGroupSettings& settings) {
  const auto options = c10d::ProcessGroupGloo::Options::create(settings.silence_timeout);
  options->threads = 1;
  try {
    options->devices.push_back(c10d::ProcessGroupGloo::createDeviceForHostname(settings.address));
  } catch (const std::exception& error) {
    throw std::runtime_error("cannot listen for the other ranks on " + settings.address + ": " + error.what());
  }
  // Connecting is under the timeout, so it must not begin while some rank has yet to start.
  settings.rendezvous->set("joined/" + std::to_string(settings.rank), "yes");
  for (std::int64_t rank = 0; rank < settings.size; ++rank) settings.rendezvous->get("joined/" + std::to_string(rank));
  return c10::make_intrusive<c10d::ProcessGroupGloo>(c10::make_intrusive<RendezvousStore>(settings.rendezvous),
                                                     static_cast<int>(settings.rank), static_cast<int>(settings.size),
                                                     options);
}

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

void gather(c10d::Backend& backend, const at::Tensor& own, const at::Tensor& whole) {
  for_each_piece(own, whole, backend.getSize(), [&](const at::Tensor& piece, const at::Tensor& parts) {
    at::Tensor sent = piece.to(at::kCPU, whole.scalar_type());
    at::Tensor received = at::empty({parts.numel()}, sent.options());
    backend._allgather_base(received, sent)->wait();
    parts.copy_(received.view_as(parts));
  });
}

/// Gloo's own reduces the whole tensor on every rank, which is twice the traffic.
void scatter_sums(c10d::Backend& backend, const at::Tensor& whole, const at::Tensor& own) {
  for_each_piece(own, whole, backend.getSize(), [&](const at::Tensor& piece, const at::Tensor& parts) {
    at::Tensor sent = parts.cpu().contiguous();
    at::Tensor received = at::empty_like(sent);
    std::vector<std::int64_t> evenly;
    backend.alltoall_base(received, sent, evenly, evenly)->wait();
    piece.add_(received.sum(0, /*keepdim=*/false, at::kFloat).to(piece.device()));
  });
}

/// c10d's timeout cannot tell a busy rank from a dead one. So the ranks' threads hold a roll call whenever they have
/// work, and every heartbeat if they have none, and run only the collectives that all of them have been given.
class RollCallGroup final : public RankGroup {
 public:
  explicit RollCallGroup(const RankGroupSettings& settings)
      : settings_(settings),
        heartbeat_(std::min(longest_heartbeat, settings.silence_timeout / 4)),
        backend_(connect_gloo(settings)),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  [[nodiscard]] std::int64_t rank() const override { return settings_.rank; }
  [[nodiscard]] std::int64_t size() const override { return settings_.size; }

  Ticket all_reduce(const at::Tensor& tensor, Reduction reduction) override {
    return start([tensor, reduction](c10d::Backend& backend) {
      reduce(backend, tensor, reduction == Reduction::sum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX);
    });
  }

  Ticket all_gather(const at::Tensor& own, const at::Tensor& whole) override {
    return start([own, whole](c10d::Backend& backend) { gather(backend, own, whole); });
  }

  Ticket reduce_scatter(const at::Tensor& whole, const at::Tensor& own) override {
    return start([whole, own](c10d::Backend& backend) { scatter_sums(backend, whole, own); });
  }

  std::shared_ptr<RankGroup> subgroup(const std::vector<std::int64_t>& members) override {
    std::shared_ptr<RankGroup>& group = subgroups_[members];
    if (group) return group;
    RankGroupSettings settings = settings_;
    settings.rank = std::ranges::find(members, settings_.rank) - members.begin();
    settings.size = std::ssize(members);
    settings.rendezvous =
        std::make_shared<PrefixedRendezvous>(settings_.rendezvous, fmt::format("ranks {}/", fmt::join(members, ",")));
    return group = join_rank_group(settings);
  }

  void wait(Ticket ticket) override {
    std::unique_lock lock(mutex_);
    while (!progress_.wait_for(lock, interrupt_latency, [&] { return finished_ >= ticket || failure_; })) {
      throw_if_interrupted();
    }
    if (finished_ < ticket) throw TransferError(*failure_);
  }

 private:
  using Collective = std::function<void(c10d::Backend&)>;

  static constexpr std::int64_t leaving = -1;

  Ticket start(Collective collective) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) queue_.push_back(std::move(collective));
    work_.notify_one();
    return ++started_;
  }

  void serve(const std::stop_token& stop) {
    const c10::AutoGradMode off(false);
    at::set_num_threads(1);  // This thread has no share of the cores.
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

  RankGroupSettings settings_;
  std::map<std::vector<std::int64_t>, std::shared_ptr<RankGroup>> subgroups_;
  milliseconds heartbeat_;
  c10::intrusive_ptr<c10d::Backend> backend_;  ///< The thread's alone.
  std::mutex mutex_;
  std::condition_variable_any work_;
  std::condition_variable progress_;
  std::deque<Collective> queue_;
  Ticket started_ = 0;
  Ticket finished_ = 0;
  std::optional<std::string> failure_;
  std::jthread thread_;
};

}  // namespace

std::shared_ptr<RankGroup> join_rank_group(const RankGroupSettings& settings) {
  if (settings.rank < 0 || settings.rank >= settings.size || !settings.rendezvous) {
    throw std::invalid_argument("a rank needs a place in its group, and a rendezvous");
  }
  return std::make_shared<RollCallGroup>(settings);
}

}  // namespace troupe
