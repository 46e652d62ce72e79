#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "messages/weights.h"

namespace troupe {

/// Messages in order, both ways, between two processes' exchanges. For one thread at a time. The caller's messages may
/// have 4 KiB, and the host's 16 MiB. It ends with its connection, so that none is ever skipped.
class Conversation {
 public:
  virtual ~Conversation() = default;

  /// Never blocks.
  virtual void say(const std::string& words) = 0;

  /// Nothing if none came in time. Heeds an InterruptScope. The caller gets a TransferError once the host has ended the
  /// conversation or its process is silent; the host is interrupted when the caller hangs up.
  virtual std::optional<std::string> hear(std::chrono::milliseconds patience) = 0;
};

/// The tensors that this process offers under an id, or null.
using FindOffer = std::function<std::shared_ptr<const NamedTensors>(std::uint64_t id)>;

/// Holds one conversation, on a thread of its own. The caller is told what it throws.
using ConversationHost = std::function<void(Conversation&, const FindOffer&)>;

}  // namespace troupe
