#include "engines/http/socket_owner.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

namespace troupe {
namespace {

using Endpoint = boost::asio::ip::tcp::endpoint;
using AddressWords = std::array<std::uint32_t, 4>;

/// The address in the kernel's representation.
AddressWords words_of(const boost::asio::ip::address& address) {
  AddressWords words{};
  const auto copy = [&](const auto& bytes) { std::memcpy(words.data(), bytes.data(), bytes.size()); };
  if (address.is_v4()) {
    copy(address.to_v4().to_bytes());
  } else {
    copy(address.to_v6().to_bytes());
  }
  return words;
}

/// An endpoint as /proc/net prints it. An IPv6 socket connected to an IPv4 address is in the IPv6 table.
std::string table_entry(const Endpoint& end, bool in_v6_table) {
  namespace ip = boost::asio::ip;
  const bool is_mapped = in_v6_table && end.address().is_v4();
  const AddressWords words =
      words_of(is_mapped ? ip::address(ip::make_address_v6(ip::v4_mapped, end.address().to_v4())) : end.address());
  std::string text;
  for (std::size_t at = 0; at < (in_v6_table ? words.size() : 1); ++at) text += fmt::format("{:08X}", words[at]);
  return fmt::format("{}:{:04X}", text, end.port());
}

std::optional<inet_diag_msg> ask_sock_diag(const Endpoint& client, const Endpoint& server) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{};
  request.header = {.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.query.sdiag_family = client.address().is_v4() ? AF_INET : AF_INET6;
  request.query.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.query.id;
  id.idiag_sport = htons(client.port());
  id.idiag_dport = htons(server.port());
  std::memcpy(id.idiag_src, words_of(client.address()).data(), sizeof id.idiag_src);
  std::memcpy(id.idiag_dst, words_of(server.address()).data(), sizeof id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg socket;
  } reply{};
  const int line = ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (line < 0) return std::nullopt;
  const bool answered = ::send(line, &request, sizeof request, 0) > 0 &&
                        ::recv(line, &reply, sizeof reply, MSG_DONTWAIT) == static_cast<ssize_t>(sizeof reply);
  ::close(line);
  if (!answered || reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return std::nullopt;
  return reply.socket;
}

}  // namespace

std::optional<uid_t> socket_owner(const Endpoint& client, const Endpoint& server) {
  const std::optional<inet_diag_msg> found = ask_sock_diag(client, server);
  if (!found) return socket_owner_in_tables(client, server);
  // A closed socket has no inode and seems to be root's. For one that is gone, the kernel may offer a listener.
  if (found->idiag_inode == 0 || found->idiag_state == TCP_LISTEN) return std::nullopt;
  return found->idiag_uid;
}

std::optional<uid_t> socket_owner_in_tables(const Endpoint& client, const Endpoint& server) {
  for (const bool v6 : {false, true}) {
    if (!v6 && client.address().is_v6()) continue;
    const std::string ends = fmt::format(" {} {} ", table_entry(client, v6), table_entry(server, v6));
    std::ifstream table(v6 ? "/proc/net/tcp6" : "/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
      const std::size_t at = line.find(ends);
      if (at == std::string::npos) continue;
      std::istringstream columns(line.substr(at + ends.size()));
      std::string skipped;
      uid_t user = 0;
      std::uint64_t inode = 0;
      if (columns >> skipped >> skipped >> skipped >> skipped >> user >> skipped >> inode && inode != 0) return user;
    }
  }
  return std::nullopt;
}

}  // namespace troupe
