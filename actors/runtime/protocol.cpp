#include "actors/runtime/protocol.h"

#include <caf/actor_system.hpp>
#include <caf/atom.hpp>
#include <caf/make_message.hpp>

#include "actors/driver.h"
#include "actors/runtime/failed_transfer.h"
#include "engines/weight_sync/tensor_exchange.h"

namespace troupe {
namespace {
constexpr caf::atom_value failure_category = caf::atom("troupe");
}  // namespace

thread_local std::function<void(const std::string& cause)> codec::on_unsendable;

caf::error to_error(const Failure& failure) {
  return {1, failure_category, caf::make_message(failure)};
}

caf::error to_error(const char* role, const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const RoleError& error) {
    return to_error({.role = error.role(), .cause = error.what()});
  } catch (const TransferError& error) {
    return to_error({.role = role, .cause = std::string(failed_transfer) + error.what()});
  } catch (const std::exception& error) {
    return to_error({.role = role, .cause = error.what()});
  } catch (...) {
    return to_error({.role = role, .cause = "an exception of an unknown type"});
  }
}

Failure to_failure(const caf::actor_system& system, const char* role, const caf::error& error) {
  if (!error) return {.role = role, .cause = "its actor ended before the run did"};
  if (error.category() != failure_category) return {.role = role, .cause = system.render(error)};
  Failure failure = error.context().get_as<Failure>(0);
  if (failure.role.empty()) failure.role = role;
  return failure;
}

}  // namespace troupe
