#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <sys/types.h>

#include <optional>

namespace troupe {

/// The user whose process on this host holds the `client` end of a connection to `server`. Nullopt if that end is on
/// another host, or has been closed.
std::optional<uid_t> socket_owner(const boost::asio::ip::tcp::endpoint& client,
                                  const boost::asio::ip::tcp::endpoint& server);

/// The same from the tables in /proc/net: a slower fallback for kernels without sock_diag, such as gVisor's.
std::optional<uid_t> socket_owner_in_tables(const boost::asio::ip::tcp::endpoint& client,
                                            const boost::asio::ip::tcp::endpoint& server);

}  // namespace troupe
