#include <caf/send.hpp>
#include <troupe/actors.h>

// NOLINTNEXTLINE(misc-use-internal-linkage): it only has to compile, or not to.
void send_message(const troupe::RewardActor& reward) {
  caf::anon_send(reward, troupe::MESSAGE{});
}
