#include "engines/weight_sync/sending_end.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>

#include <utility>

#include "engines/weight_sync/notes.h"
#include "engines/weight_sync/wire.h"
#include "engines/weights/device_tensors.h"

namespace troupe::links {
namespace {

/// In timeouts: how long a silent receiver keeps an offer in memory.
constexpr int pin_lifetime = 3;

/// NCCL refuses two ranks on one GPU.
bool can_link(const std::string& own_device, const std::string& other_device) {
  if (own_device.empty() || other_device.empty()) return own_device == other_device;
  return own_device != other_device;
}

class SendingEnd {
 public:
  SendingEnd(const LinkSettings& settings, const std::shared_ptr<Notes>& notes, FindOffer find)
      : settings_(settings), notes_(notes), find_(std::move(find)), wire_(connect_wire(settings, sender_rank, notes)) {}

  void serve() {
    const c10::StreamGuard on_wire(wire_->stream());
    // A receiver does not retry a new link, so its first request counts as a part of connecting.
    for (auto patience = settings_.connect_timeout;; patience = settings_.idle_lifetime) {
      const std::optional<Note> note = notes_->hear(pinned_ ? pin_lifetime * settings_.timeout : patience);
      if (!note && !pinned_) return;
      if (note && note->topic != Topic::finish) {
        answer(*note);
      } else if (!note || note->offer == offer_) {
        pinned_.reset();
      }
    }
  }

 private:
  void answer(const Note& request) {
    Note reply{.topic = request.topic};
    at::Tensor tensor;
    try {
      pin(request.offer);
      if (request.topic == Topic::names) {
        reply.names = pinned_->names();
      } else {
        tensor = read_tensor(*pinned_, request.name).contiguous();
        reply.shape = tensor.sizes().vec();
        wire_->stream().synchronize();  // The receiver's timeout begins with the reply.
      }
    } catch (const std::exception& error) {
      notes_->say({.topic = Topic::refusal, .value = error.what()});
      return;
    }
    notes_->say(reply);
    if (!tensor.defined()) return;
    for_each_slice(tensor, [&](const at::Tensor& slice) {
      wire_->pass(slice.to(wire_->stream().device(), request.bf16 ? at::kBFloat16 : at::kFloat), settings_.timeout);
    });
  }

  void pin(std::uint64_t offer) {
    if (pinned_ && offer == offer_) return;
    offer_ = offer;
    pinned_ = find_(offer);
    if (!pinned_) throw std::runtime_error("it no longer holds them");
    engines_stream(*wire_).synchronize();  // The kernels that make the tensors may not have run yet.
  }

  LinkSettings settings_;
  std::shared_ptr<Notes> notes_;
  FindOffer find_;
  std::unique_ptr<Wire> wire_;
  std::uint64_t offer_ = 0;
  std::shared_ptr<const NamedTensors> pinned_;
};

}  // namespace

void serve_link(const LinkSettings& settings, Conversation& conversation, const FindOffer& find) {
  const c10::AutoGradMode off(false);
  at::set_num_threads(1);  // This thread has no share of the cores.
  const auto notes = std::make_shared<Notes>(conversation, settings.connect_timeout);
  const std::optional<Note> hello = notes->hear(settings.timeout);
  const bool agreed = hello && can_link(settings.device_identity, hello->name);
  notes->say({.topic = agreed ? Topic::hello : Topic::refusal});
  if (agreed) SendingEnd(settings, notes, find).serve();
}

}  // namespace troupe::links
