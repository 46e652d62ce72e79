#include <c10/cuda/CUDAGuard.h>
#include <nccl.h>

#include <thread>
#include <utility>

#include "engines/distributed/backends.h"
#include "engines/support/interrupt.h"
#include "engines/weight_sync/wire.h"

namespace troupe::links {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds poll_interval{50};

void check(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw std::runtime_error(std::string("NCCL: ") + ncclGetErrorString(result) + "; " + ncclGetLastError(nullptr));
}

/// The receiver makes the id, since that starts a thread which leaks if the other end never connects.
ncclUniqueId agree_on_id(const RankGroupSettings& ends) {
  ncclUniqueId id{};
  if (ends.rank == receiver_rank) {
    check(ncclGetUniqueId(&id));
    ends.rendezvous->set("id", {id.internal, sizeof id.internal});
  } else {
    ends.rendezvous->get("id").copy(id.internal, sizeof id.internal);
  }
  return id;
}

/// Uses NCCL's non-blocking calls directly, since ProcessGroupNCCL answers a lost peer by ending the process.
class NcclWire final : public Wire {
 public:
  /// A high-priority stream also comes from a different pool than the rank groups' streams.
  explicit NcclWire(const RankGroupSettings& ends)
      : sends_(ends.rank == sender_rank),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true,
                                             static_cast<c10::DeviceIndex>(ends.placement.index))) {
    confine_nccl_to(ends.address);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    run(ends.silence_timeout, [&] {
      return ncclCommInitRankConfig(&communicator_, 2, agree_on_id(ends), static_cast<int>(ends.rank), &config);
    });
  }

  ~NcclWire() override { abort(); }
  NcclWire(const NcclWire&) = delete;
  NcclWire& operator=(const NcclWire&) = delete;

  [[nodiscard]] c10::Stream stream() const override { return stream_; }

  void pass(const at::Tensor& values, std::chrono::milliseconds timeout) override {
    run(timeout, [&] {
      return sends_ ? ncclSend(values.data_ptr(), values.nbytes(), ncclUint8, receiver_rank, communicator_, stream_)
                    : ncclRecv(values.data_ptr(), values.nbytes(), ncclUint8, sender_rank, communicator_, stream_);
    });
  }

 private:
  template <class Call>
  void run(std::chrono::milliseconds timeout, const Call& call) {
    const c10::cuda::CUDAGuard on_device(stream_.device_index());
    const Clock::time_point deadline = Clock::now() + timeout;
    try {
      check(call());
      while (!finished()) {
        if (Clock::now() > deadline) throw std::runtime_error("NCCL timed out");
        throw_if_interrupted();
        std::this_thread::sleep_for(poll_interval);
      }
    } catch (...) {
      abort();  // NCCL must stop while the tensor still lives.
      throw;
    }
  }

  /// A call's kernel is on the stream only once NCCL reports success.
  bool finished() {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state));
    check(state);
    return state == ncclSuccess && stream_.query();
  }

  /// Ends any kernel that waits for the peer. Unlike ncclCommDestroy, it needs nothing of the peer.
  void abort() noexcept {
    if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
  }

  bool sends_;
  c10::cuda::CUDAStream stream_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Wire> connect_nccl_wire(const RankGroupSettings& ends) {
  return std::make_unique<NcclWire>(ends);
}

}  // namespace troupe::links
