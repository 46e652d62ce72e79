#include "engines/weight_sync/wire.h"

#include <ATen/ops/zeros.h>
#include <c10/core/StreamGuard.h>

#include <csignal>
#include <utility>

#include "engines/distributed/backends.h"

namespace troupe::links {
namespace {

/// A write to a dead peer must not end the process.
void block_sigpipe() {
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
}

class GlooWire final : public Wire {
 public:
  explicit GlooWire(const RankGroupSettings& ends) {
    block_sigpipe();  // Gloo's threads inherit the mask.
    backend_ = connect_gloo(ends);
  }

  [[nodiscard]] c10::Stream stream() const override { return c10::Stream(c10::Stream::DEFAULT, at::kCPU); }

  void pass(const at::Tensor& values, std::chrono::milliseconds timeout) override {
    block_sigpipe();  // Each transfer has a thread of its own.
    std::vector tensors{values};
    const bool sends = backend_->getRank() == sender_rank;
    (sends ? backend_->send(tensors, receiver_rank, 0) : backend_->recv(tensors, sender_rank, 0))->wait(timeout);
  }

 private:
  c10::intrusive_ptr<c10d::Backend> backend_;
};

std::unique_ptr<Wire> make_wire(const RankGroupSettings& ends) {
#ifdef TROUPE_CUDA
  if (ends.placement.device == DeviceKind::cuda) return connect_nccl_wire(ends);
#endif
  return std::make_unique<GlooWire>(ends);
}

}  // namespace

std::unique_ptr<Wire> connect_wire(const LinkSettings& settings, int rank, std::uint64_t link) {
  std::unique_ptr<Wire> wire = make_wire({.rank = rank,
                                          .size = 2,
                                          .address = settings.address,
                                          .rendezvous = settings.rendezvous(link),
                                          .silence_timeout = settings.connect_timeout,
                                          .placement = settings.placement});
  // NCCL does half of its connecting at the first transfer.
  const c10::StreamGuard on_wire(wire->stream());
  wire->pass(at::zeros({1}, at::device(wire->stream().device())), settings.connect_timeout);
  return wire;
}

}  // namespace troupe::links
