#pragma once

#include <caf/error.hpp>
#include <caf/fwd.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>

#include <exception>
#include <functional>
#include <string>
#include <type_traits>
#include <typeinfo>

#include "messages/codec.h"
#include "messages/supervision.h"

namespace troupe {

template <class Request, class Answer>
using Ask = typename caf::replies_to<Request>::template with<Answer>;

template <class... Parts>
using Tell = caf::reacts_to<Parts...>;

/// Every role answers this at once, however busy its engine is.
using AskStatus = Ask<StatusRequest, RoleStatus>;

/// From an actor to itself, after a delay.
struct Tick {
  TROUPE_FIELDS()
};

caf::error to_error(const Failure& failure);

/// Blames `role`, unless the exception is a RoleError.
caf::error to_error(const char* role, const std::exception_ptr& exception);

/// Blames `role` for an error that came from CAF itself.
Failure to_failure(const caf::actor_system& system, const char* role, const caf::error& error);

namespace codec {
/// Called on the thread that could not encode a message. CAF just drops it, and its sender would wait for ever.
extern thread_local std::function<void(const std::string& cause)> on_unsendable;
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
      return to_error("", std::current_exception());
    }
  }
}

}  // namespace troupe
