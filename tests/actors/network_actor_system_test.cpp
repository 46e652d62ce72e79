#include "actors/cluster/network_actor_system.h"

#include <arpa/inet.h>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <unistd.h>

#include <bit>

#include "actors/runtime/actor_system.h"
#include "engines/support/random.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Two actor systems, joined over loopback as two processes would be.
struct Published {
  explicit Published(bool encrypted, std::int64_t version = wire_version)
      : network{.keys = encrypted ? std::optional(RunKeys::generate()) : std::nullopt}, server(network) {
    const auto echo = [](caf::event_based_actor*, std::int64_t own) -> caf::behavior {
      return {[own](Hello, std::int64_t) { return own; }, [](ForwardResult& message) { return std::move(message); }};
    };
    address = server.publish(server.actor_system().add(server.actor_system().system().spawn(echo, version)));
  }

  Network network;
  NetworkActorSystem server;
  std::string address;
};

std::vector<float> echo(NetworkActorSystem& client, const caf::actor& peer, const std::vector<float>& values) {
  std::vector<float> back;
  const caf::scoped_actor self(client.actor_system().system());
  self->request(peer, std::chrono::seconds(60), ForwardResult{{values}})
      .receive([&](ForwardResult& result) { back = result.outputs.at(0); },
               [](const caf::error&) { FAIL("no answer"); });
  return back;
}

void send_garbage(const std::string& address, std::uint64_t seed) {
  const auto port = static_cast<std::uint16_t>(std::stoi(address.substr(address.find(':') + 1)));
  const sockaddr_in target{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(::connect(socket, reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0);
  std::string bytes(seed * seed * 5, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(256 * random_uniform({seed, i}));
  ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  ::close(socket);
}

TEST_CASE("NaN, infinities, minus zero and subnormals cross between actor systems bit for bit") {
  const Published published(GENERATE(false, true));
  NetworkActorSystem client(published.network);
  std::vector<float> values;
  for (const std::uint32_t bits : {0x7fc00000U, 0xffc01234U, 0x7f800000U, 0xff800000U, 0x80000000U, 1U, 0x807fffffU}) {
    values.push_back(std::bit_cast<float>(bits));
  }
  const std::vector<float> back = echo(client, client.connect(published.address), values);
  REQUIRE(back.size() == values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    CHECK(std::bit_cast<std::uint32_t>(back[i]) == std::bit_cast<std::uint32_t>(values[i]));
  }
}

TEST_CASE("another wire version is refused by name") {
  const Published published(true, wire_version + 1);
  CHECK_THROWS_WITH(NetworkActorSystem(published.network).connect(published.address),
                    ContainsSubstring("the node has wire version " + std::to_string(wire_version)) &&
                        ContainsSubstring("the controller " + std::to_string(wire_version + 1)));
}

TEST_CASE("clients without the keys get nothing, and neither they nor garbage disturb a connection") {
  const Published published(true);
  NetworkActorSystem client(published.network);
  const caf::actor peer = client.connect(published.address);

  CHECK_THROWS_WITH(NetworkActorSystem({}).connect(published.address),
                    ContainsSubstring("cannot reach the controller"));
  CHECK_THROWS_WITH(NetworkActorSystem({.keys = RunKeys::generate()}).connect(published.address),
                    ContainsSubstring("cannot reach the controller"));
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    send_garbage(published.address, seed);
    CHECK(echo(client, peer, {1.0F}) == std::vector{1.0F});
  }
  CHECK_NOTHROW(NetworkActorSystem(published.network).connect(published.address));
}

}  // namespace
}  // namespace troupe
