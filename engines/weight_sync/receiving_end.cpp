#include "engines/weight_sync/receiving_end.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <spdlog/spdlog.h>

#include "engines/support/interrupt.h"

namespace troupe::links {

std::optional<std::vector<std::string>> ReceivingEnd::begin(std::uint64_t offer) {
  const std::scoped_lock lock(mutex_);
  const Note request{.topic = Topic::names, .offer = offer};
  Note reply;
  try {
    if (connection_) guarded([&] { reply = ask(request); });
  } catch (const TransferError&) {  // NOLINT(bugprone-empty-catch): the sender may have dropped it since its last use.
  }
  if (!connection_ && !declined_) {
    guarded([&] {
      connect();
      if (!declined_) reply = ask(request);
    });
  }
  if (declined_) return std::nullopt;
  if (reply.topic == Topic::refusal) fail(reply.value);
  return std::move(reply.names);
}

at::Tensor ReceivingEnd::fetch(std::uint64_t offer, const std::string& name, ComputeType type) {
  const std::scoped_lock lock(mutex_);
  if (!connection_) fail("the link has failed");
  const bool bf16 = type == ComputeType::bf16;
  Note reply;
  at::Tensor tensor;
  guarded([&] {
    reply = ask({.topic = Topic::tensor, .offer = offer, .name = name, .bf16 = bf16});
    if (reply.topic == Topic::refusal) return;
    Wire& wire = *connection_->wire;
    const c10::StreamGuard on_wire(wire.stream());
    tensor = at::empty(reply.shape, at::device(wire.stream().device()).dtype(bf16 ? at::kBFloat16 : at::kFloat));
    for_each_slice(tensor, [&](const at::Tensor& slice) { wire.pass(slice, settings_.timeout); });
    // Or else the next tensor could get its memory before the engine has read it.
    if (tensor.is_cuda()) tensor.record_stream(engines_stream(wire));
  });
  if (reply.topic == Topic::refusal) fail(reply.value);
  return tensor;
}

void ReceivingEnd::finish(std::uint64_t offer) noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    if (connection_) connection_->notes->say({.topic = Topic::finish, .offer = offer});
  } catch (const std::exception&) {
    connection_.reset();
  }
}

void ReceivingEnd::connect() {
  connection_ = std::make_unique<Connection>();
  connection_->conversation = exchange_->call(endpoint_);
  connection_->notes = std::make_shared<Notes>(*connection_->conversation, settings_.connect_timeout);
  declined_ = ask({.topic = Topic::hello, .name = settings_.device_identity}).topic == Topic::refusal;
  if (declined_) {
    connection_.reset();
    return;
  }
  connection_->wire = connect_wire(settings_, receiver_rank, connection_->notes);
  spdlog::info("weights from {} come over {}", endpoint_,
               settings_.placement.device == DeviceKind::cuda ? "NCCL" : "Gloo");
}

Note ReceivingEnd::ask(const Note& request) {
  connection_->notes->say(request);
  // A sender that is alive may have to wait long for its own device.
  std::optional<Note> reply = connection_->notes->hear(settings_.idle_lifetime);
  if (!reply) throw TransferError("it has not answered");
  return std::move(*reply);
}

void ReceivingEnd::guarded(const std::function<void()>& step) {
  try {
    step();
  } catch (const Interrupted&) {
    connection_.reset();
    throw;
  } catch (const std::exception& error) {
    connection_.reset();
    fail(error.what());
  }
}

void ReceivingEnd::fail(const std::string& problem) const {
  throw TransferError("cannot fetch tensors over the link to " + endpoint_ + ": " + problem);
}

}  // namespace troupe::links
