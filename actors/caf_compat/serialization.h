#pragma once

#include <caf/error.hpp>

#include <exception>
#include <functional>
#include <string>
#include <typeinfo>

#include "messages/codec.h"

namespace troupe {

namespace codec {
/// Called on the thread that could not encode a message. CAF just drops the message, and its sender would wait for
/// ever.
inline thread_local std::function<void(const std::string& cause)> on_unsendable;
/// The error with which CAF refuses a malformed message. actors/runtime/protocol.cpp defines it.
caf::error refusal(const CodecError& error);

}  // namespace codec

/// Hands CAF a message as its MessagePack bytes, because CAF 0.17 corrupts floats and hangs on infinity. CAF calls this
/// only for a message that leaves the process.
template <class Inspector, Message T>
typename Inspector::result_type inspect(Inspector& inspector, T& message) {
  if constexpr (std::is_void_v<typename Inspector::result_type>) {
    inspector(typeid(T).name());  // CAF prints the message, which may be a whole model.
  } else {
    try {
      std::string bytes;
      if constexpr (Inspector::reads_state) bytes = encode_message(message);
      if (caf::error error = inspector(bytes)) return error;
      if constexpr (Inspector::writes_state) message = decode_message<T>(bytes);
      return {};
    } catch (const CodecError& error) {
      if (Inspector::reads_state && codec::on_unsendable) codec::on_unsendable(error.what());
      return codec::refusal(error);
    }
  }
}

}  // namespace troupe
