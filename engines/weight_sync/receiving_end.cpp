#include "engines/weight_sync/receiving_end.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "engines/ops/common/tensors.h"
#include "engines/ops/tensor_options.h"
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

std::vector<at::Tensor> ReceivingEnd::fetch(transfer::ChunkStream& stream, std::uint64_t item, at::ScalarType type) {
  const std::scoped_lock lock(mutex_);
  transfer::Reply header;
  try {
    // Allocating may wait for the device, so it comes before the request, with which the sender's timeout begins.
    const auto ask = [&](std::int64_t values) {
      at::Tensor room = at::empty({values}, tensor_options(settings_.placement).dtype(type));
      finish_queued_work(room.device());  // A reader of the last bucket may still have kernels on this memory.
      stream.use_link(settings_.device_identity, link_, values, settings_.bucket_values);
      stream.fetch(item, [&](const transfer::Reply& reply, const zmq::message_t& /*payload*/) { header = reply; });
      return room;
    };
    at::Tensor room = ask(settings_.bucket_values);
    if (header.link == 0 && !header.bucket.empty()) room = ask(c10::multiply_integers(header.bucket.front()));
    return receive(header, room);
  } catch (const std::exception& error) {
    link_ = 0;
    wire_.reset();
    if (dynamic_cast<const Interrupted*>(&error) != nullptr) throw;
    throw TransferError("cannot fetch tensors over the link to " + endpoint_ + ": " + error.what());
  }
}

std::vector<at::Tensor> ReceivingEnd::receive(const transfer::Reply& header, const at::Tensor& room) {
  if (header.link == 0 || header.bucket.empty()) throw TransferError("it no longer offers a link");
  if (std::exchange(link_, header.link) != header.link) {
    wire_.reset();
    wire_ = connect_wire(settings_, receiver_rank, link_);
    spdlog::info("weights from {} come over {}", endpoint_,
                 settings_.placement.device == DeviceKind::cuda ? "NCCL" : "Gloo");
  }
  std::vector<at::Tensor> tensors;
  std::int64_t used = 0;
  for (const std::vector<std::int64_t>& shape : header.bucket) {
    tensors.push_back(room.narrow(0, used, c10::multiply_integers(shape)).view(shape));
    used += tensors.back().numel();
  }
  for (const at::Tensor& slice : room.narrow(0, 0, used).split(settings_.bucket_values)) {
    if (used > 0) wire_->pass(slice, settings_.timeout);
  }
  return tensors;
}

}  // namespace troupe::links
