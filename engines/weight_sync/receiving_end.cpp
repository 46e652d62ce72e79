#include "engines/weight_sync/receiving_end.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "engines/support/interrupt.h"

namespace troupe::links {

std::optional<std::vector<std::string>> ReceivingEnd::names(transfer::ChunkStream& stream) {
  const std::scoped_lock lock(mutex_);
  if (declined_) return std::nullopt;
  std::string bytes;
  stream.use_link(settings_.device_identity, link_);
  stream.fetch(transfer::names_item, [&](const transfer::Reply& header, const zmq::message_t& payload) {
    declined_ = !header.can_link;
    bytes += payload.to_string_view();
  });
  return declined_ ? std::nullopt : std::optional(transfer::decode_names(bytes));
}

at::Tensor ReceivingEnd::fetch(transfer::ChunkStream& stream, std::uint64_t item, at::ScalarType type) {
  const std::scoped_lock lock(mutex_);
  transfer::Reply header;
  try {
    stream.use_link(settings_.device_identity, link_);
    stream.fetch(item, [&](const transfer::Reply& reply, const zmq::message_t& /*payload*/) { header = reply; });
    return receive(header, type);
  } catch (const std::exception& error) {
    link_ = 0;
    wire_.reset();
    if (dynamic_cast<const Interrupted*>(&error) != nullptr) throw;
    throw TransferError("cannot fetch tensors over the link to " + endpoint_ + ": " + error.what());
  }
}

at::Tensor ReceivingEnd::receive(const transfer::Reply& header, at::ScalarType type) {
  if (header.link == 0) throw TransferError("it no longer offers a link");
  if (std::exchange(link_, header.link) != header.link) {
    wire_.reset();
    wire_ = connect_wire(settings_, receiver_rank, link_);
    spdlog::info("weights from {} come over {}", endpoint_,
                 settings_.placement.device == DeviceKind::cuda ? "NCCL" : "Gloo");
  }
  const c10::StreamGuard on_wire(wire_->stream());
  at::Tensor tensor = at::empty(header.shape, at::device(wire_->stream().device()).dtype(type));
  for_each_slice(tensor, [&](const at::Tensor& slice) { wire_->pass(slice, settings_.timeout); });
  // Otherwise the next tensor could get this one's memory before the engine has read it.
  if (tensor.is_cuda()) tensor.record_stream(engines_stream(tensor.device()));
  return tensor;
}

}  // namespace troupe::links
