#include "engines/http/socket_owner.h"

#include <boost/asio/io_context.hpp>
#include <catch2/catch_test_macros.hpp>
#include <unistd.h>

namespace troupe::testing {

TEST_CASE("a connection has an owner until its client closes it") {
  namespace ip = boost::asio::ip;
  boost::asio::io_context context;
  ip::tcp::acceptor acceptor(context, {ip::address_v4::loopback(), 0});
  ip::tcp::socket client(context);
  client.connect(acceptor.local_endpoint());
  const ip::tcp::socket accepted = acceptor.accept();
  const ip::tcp::endpoint from = accepted.remote_endpoint();
  const ip::tcp::endpoint to = accepted.local_endpoint();
  for (const auto owner : {socket_owner, socket_owner_in_tables}) CHECK(owner(from, to) == ::geteuid());
  client.close();
  for (const auto owner : {socket_owner, socket_owner_in_tables}) CHECK_FALSE(owner(from, to));
}

}  // namespace troupe::testing
