#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <sys/types.h>

#include <optional>

namespace troupe::tinker {

/// The user whose process on this host holds the end `client` of a connection to `server`. Nothing if none does: that
/// end is on another host, or has been closed.
std::optional<uid_t> socket_owner(const boost::asio::ip::tcp::endpoint& client,
                                  const boost::asio::ip::tcp::endpoint& server);

/// The same from the tables in /proc/net, which is slower. It serves where the kernel has no sock_diag, as in gVisor.
std::optional<uid_t> socket_owner_in_tables(const boost::asio::ip::tcp::endpoint& client,
                                            const boost::asio::ip::tcp::endpoint& server);

}  // namespace troupe::tinker
