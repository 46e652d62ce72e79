#include "engines/weight_sync/tensor_exchange.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <future>
#include <random>

#include "engines/support/interrupt.h"
#include "engines/weight_sync/tensor_server.h"
#include "messages/stored_tensors.h"
#include "tests/engines/weight_sync/tcp_relay.h"

namespace troupe {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using testing::TcpRelay;
using Tensors = std::shared_ptr<const NamedTensors>;

constexpr std::size_t chunk_values = transfer::chunk_bytes / sizeof(float);

/// Random bits, so NaNs of all payloads and subnormals too. The names sort as `sizes` are ordered.
Tensors random_tensors(const std::vector<std::size_t>& sizes) {
  static std::atomic<std::uint32_t> seed = 1;
  std::map<std::string, TensorData> tensors;
  for (const std::size_t size : sizes) {
    TensorData data{.shape = {1, static_cast<std::int64_t>(size)}, .values = std::vector<float>(size)};
    std::uint32_t bits = ++seed;
    for (float& value : data.values) {
      bits = bits * 1664525U + 1013904223U;
      std::memcpy(&value, &bits, sizeof bits);
    }
    tensors.emplace("t" + std::to_string(100 + tensors.size()), std::move(data));
  }
  return std::make_shared<StoredTensors>(std::move(tensors));
}

Tensors ragged_tensors() {
  return random_tensors({1, 0, chunk_values, 7, chunk_values + 1, (transfer::window + 2) * chunk_values + 3, 100, 5});
}

/// Longer than the window, so that its end is not sent until it is asked for.
Tensors many_tensors() {
  return random_tensors(std::vector<std::size_t>(4 * transfer::window, 10));
}

bool same_bits(const TensorData& a, const TensorData& b) {
  return a.shape == b.shape && a.values.size() == b.values.size() &&
         (a.values.empty() || std::memcmp(a.values.data(), b.values.data(), a.values.size() * sizeof(float)) == 0);
}

bool same_bits(const NamedTensors& a, const NamedTensors& b) {
  return a.names() == b.names() &&
         std::ranges::all_of(a.names(), [&](const std::string& name) { return same_bits(a.read(name), b.read(name)); });
}

void read_all(const NamedTensors& tensors) {
  for (const std::string& name : tensors.names()) std::ignore = tensors.read(name);
}

/// What the TransferError says, or nothing.
std::string failure_of(const Tensors& claim) {
  try {
    read_all(*claim);
    return "";
  } catch (const TransferError& error) {
    return error.what();
  }
}

bool fails_with(const Tensors& claim, const std::string& words) {
  return failure_of(claim).find(words) != std::string::npos;
}

bool eventually(const std::function<bool()>& holds) {
  for (int attempt = 0; attempt < 4000 && !holds(); ++attempt) std::this_thread::sleep_for(milliseconds(5));
  return holds();
}

struct WatchedTensors : NamedTensors {
  WatchedTensors(Tensors watched, std::function<void()> hook) : inner(std::move(watched)), on_read(std::move(hook)) {}
  [[nodiscard]] std::vector<std::string> names() const override { return inner->names(); }
  [[nodiscard]] TensorData read(const std::string& name) const override {
    on_read();
    return inner->read(name);
  }
  Tensors inner;
  std::function<void()> on_read;
};

struct Pair {
  explicit Pair(const Network& network = {}) : sender(network), receiver(network) {}
  Tensors claim(const Tensors& tensors, ClaimOptions options = {}) {
    return receiver.claim(sender.offer(tensors, Hold::while_alive), options);
  }
  TensorExchange sender;
  TensorExchange receiver;
};

Network network_with(bool keys) {
  return {.keys = keys ? std::optional(RunKeys::generate()) : std::nullopt};
}

TEST_CASE("Tensors cross bit for bit, again, in any order and from several threads") {
  Pair pair(network_with(GENERATE(false, true)));
  const Tensors tensors = ragged_tensors();
  const Tensors claim = pair.claim(tensors);
  CHECK(same_bits(*claim, *tensors));
  CHECK_THROWS_AS(claim->read("absent"), std::out_of_range);

  const auto read_shuffled = [&](std::uint32_t seed) {
    std::vector<std::string> names = claim->names();
    std::ranges::shuffle(names, std::mt19937(seed));
    return std::ranges::all_of(names,
                               [&](const auto& name) { return same_bits(claim->read(name), tensors->read(name)); });
  };
  std::array readers{std::async(read_shuffled, 1), std::async(read_shuffled, 2), std::async(read_shuffled, 3)};
  for (auto& reader : readers) CHECK(reader.get());
}

TEST_CASE("fp32 keeps every special value, and bf16 rounds at each interval's own threshold") {
  const std::vector<std::pair<std::uint32_t, std::uint32_t>> cases = {
      {0x3f808000, 0x3f810000}, {0x3f818000, 0x3f810000}, {0x3f828000, 0x3f830000}, {0xbf807fff, 0xbf800000},
      {0x80000000, 0x80000000}, {0x7f800000, 0x7f800000}, {0xff800000, 0xff800000}, {0x3f810000, 0x3f810000},
      {0x00000001, 0x00000000}, {0x00018000, 0x00020000}, {0x7f800001, 0x7fc00000}, {0xffffffff, 0xffff0000},
      {0x40000000, 0x40000000}};
  TensorData exact;
  TensorData rounded;
  while (exact.values.size() < 2 * chunk_values + 1) {
    const auto [before, after] = cases[exact.values.size() % cases.size()];
    exact.values.push_back(std::bit_cast<float>(before));
    rounded.values.push_back(std::bit_cast<float>(after));
  }
  const Tensors tensors = std::make_shared<StoredTensors>(std::map<std::string, TensorData>{{"t", exact}});
  Pair pair;
  CHECK(same_bits(pair.claim(tensors)->read("t"), exact));
  CHECK(same_bits(pair.claim(tensors, {.type = TransferType::bf16})->read("t"), rounded));
}

TEST_CASE("Weights that are spread between bf16's numbers travel as the nearest") {
  TensorData exact;
  TensorData rounded;
  for (std::uint32_t at = 0; at < 1000; ++at) {
    const std::uint32_t bits = 0x3f000000U + at * 40503U;
    exact.values.push_back(std::bit_cast<float>(bits));
    rounded.values.push_back(std::bit_cast<float>((bits + 0x8000U) & 0xffff0000U));
  }
  const Tensors tensors = std::make_shared<StoredTensors>(std::map<std::string, TensorData>{{"t", exact}});
  Pair pair;
  CHECK(same_bits(pair.claim(tensors, {.type = TransferType::bf16})->read("t"), rounded));
}

TEST_CASE("An address stays the same, is passed on by a claim, and in its own process gives the tensors themselves") {
  Pair pair;
  const Tensors tensors = random_tensors({3});
  const TensorsAddress address = pair.sender.offer(tensors, Hold::while_alive);
  CHECK(pair.sender.offer(tensors, Hold::until_released) == address);
  CHECK(pair.sender.offer(random_tensors({3}), Hold::while_alive) != address);
  CHECK(pair.sender.claim(address, {}) == tensors);
  CHECK(pair.receiver.offer(pair.receiver.claim(address, {}), Hold::until_released) == address);
  CHECK_FALSE(TensorExchange::origin_of(*tensors));
}

TEST_CASE("An offer stands while its tensors live, or until each release has come") {
  Pair pair;
  const Tensors too_late = pair.claim(random_tensors({3}));
  CHECK(fails_with(too_late, "no longer"));

  Tensors tensors = random_tensors({3});
  const std::weak_ptr<const NamedTensors> watched = tensors;
  const TensorsAddress address = pair.sender.offer(tensors, Hold::until_released);
  for (int more = 0; more < 2; ++more) pair.sender.offer(tensors, Hold::until_released);
  tensors.reset();
  pair.sender.claim(address, {.releases = true});
  TensorExchange(Network{}).claim(address, {.releases = true});
  Tensors last = pair.receiver.claim(address, {.releases = true});
  CHECK(failure_of(last).empty());
  CHECK_FALSE(watched.expired());
  last.reset();
  CHECK(eventually([&] { return watched.expired(); }));
}

TEST_CASE("A transfer keeps its tensors until it ends, but at most two offers are kept that way") {
  Pair pair;
  std::vector<Tensors> claims;
  std::vector<std::weak_ptr<const NamedTensors>> watched;
  for (int version = 0; version < 5; ++version) {
    const Tensors tensors = many_tensors();
    watched.push_back(tensors);
    std::ignore = claims.emplace_back(pair.claim(tensors))->names();
  }
  const auto alive = [&] { return std::ranges::count_if(watched, [](const auto& each) { return !each.expired(); }); };
  CHECK(eventually([&] { return alive() == 2; }));
  CHECK(std::ranges::count_if(claims, [](const Tensors& claim) { return fails_with(claim, "no longer"); }) == 3);
  CHECK(eventually([&] { return alive() == 0; }));
}

TEST_CASE("A silent transfer loses its pin, and goes on if the offer still stands") {
  SecureSockets sockets({});
  transfer::Offers offers;
  const transfer::TensorServer server(sockets, offers, {.idle_timeout = milliseconds(500)});
  TensorExchange receiver({});
  const Tensors tensors = many_tensors();
  const Tensors claim = receiver.claim({server.endpoint(), offers.add(tensors, Hold::while_alive)}, {});
  std::ignore = claim->names();
  CHECK(eventually([&] { return tensors.use_count() == 1; }));
  CHECK(same_bits(*claim, *tensors));
}

TEST_CASE("The sender reads ahead of a stalled receiver by a window and no more, and serves others meanwhile") {
  std::atomic<std::uint64_t> reads = 0;
  Pair pair;
  const Tensors inner = many_tensors();
  const Tensors tensors = std::make_shared<WatchedTensors>(inner, [&] { ++reads; });
  const Tensors stalled = pair.claim(tensors);
  std::ignore = stalled->names();
  CHECK(eventually([&] { return reads == transfer::window - 1; }));
  std::this_thread::sleep_for(milliseconds(100));
  CHECK(reads == transfer::window - 1);

  std::promise<void> thaw;
  std::atomic<bool> frozen = false;
  const Tensors large = ragged_tensors();
  const TensorsAddress address = pair.sender.offer(large, Hold::while_alive);
  const TcpRelay freezer(address.endpoint, [&, thawed = thaw.get_future().share()](std::string&, std::size_t passed) {
    if (passed > 100'000) {
      frozen = true;
      thawed.wait();
    }
    return true;
  });
  auto behind = std::async([&] { return failure_of(pair.receiver.claim({freezer.endpoint(), address.id}, {})); });
  CHECK(eventually([&] { return frozen.load(); }));
  CHECK(same_bits(*pair.claim(large), *large));
  CHECK(same_bits(*stalled, *inner));
  thaw.set_value();
  behind.wait();
}

TEST_CASE("A stream that is damaged, shortened, padded or cut now and then still gives the right tensors") {
  const bool encrypted = GENERATE(false, true);
  Pair pair(network_with(encrypted));
  const Tensors tensors = random_tensors(std::vector<std::size_t>(12, chunk_values + 1000));
  const TensorsAddress address = pair.sender.offer(tensors, Hold::while_alive);
  std::atomic<int> faults = 0;
  const TcpRelay relay(address.endpoint, [&](std::string& bytes, std::size_t passed) {
    constexpr std::size_t place = 1'300'000;
    if (passed > place || passed + bytes.size() <= place) return true;
    const int fault = faults++;
    if (fault == 0) bytes[place - passed] ^= 1;
    // CURVE answers any damage with seconds of silence, so it gets one fault and then only cuts.
    if (fault == 1 && !encrypted) bytes.erase(place - passed, 1);
    if (fault == 2 && !encrypted) bytes.insert(place - passed, "more");
    return fault != 3 && (fault == 0 || fault > 3 || !encrypted);
  });
  CHECK(same_bits(*pair.receiver.claim({relay.endpoint(), address.id}, {}), *tensors));
  CHECK(faults >= 4);
}

TEST_CASE("A stream that is always damaged ends in an error") {
  Pair pair;
  const Tensors tensors = random_tensors({chunk_values});
  const TensorsAddress address = pair.sender.offer(tensors, Hold::while_alive);
  const TcpRelay relay(address.endpoint, [](std::string& bytes, std::size_t passed) {
    if (passed > 10'000 && passed < 400'000) bytes[0] ^= 1;
    return true;
  });
  CHECK(fails_with(pair.receiver.claim({relay.endpoint(), address.id}, {}), "damaged"));
}

using Frames = std::vector<zmq::message_t>;

/// Passes whole messages on, and lets `meddle` say what becomes of each reply.
void relay_messages(zmq::socket_t& front, zmq::socket_t& back, const std::function<void(Frames)>& meddle,
                    std::stop_token stop) {
  std::string peer;
  while (!stop.stop_requested()) {
    if (Frames request = transfer::receive_frames(front, milliseconds(1)); !request.empty()) {
      peer = request[0].to_string();
      transfer::send_frames(back, std::span(request).subspan(1));
    }
    if (Frames reply = transfer::receive_frames(back, {}); !reply.empty()) {
      reply.emplace(reply.begin(), peer);
      meddle(std::move(reply));
    }
  }
}

TEST_CASE("Chunks that are dropped, repeated or late change nothing, and one that claims too much is refused") {
  Pair pair;
  const Tensors tensors = random_tensors({5, 5, 3 * chunk_values, 5, 5, 5, 2 * chunk_values, 5, 5, 5, 5, 5});
  const TensorsAddress address = pair.sender.offer(tensors, Hold::while_alive);
  SecureSockets sockets({});
  zmq::socket_t front = sockets.listen(zmq::socket_type::router, -1);
  zmq::socket_t back = sockets.connect(zmq::socket_type::dealer, address.endpoint, -1);
  const TensorsAddress relayed{SecureSockets::endpoint_of(front), address.id};
  std::mt19937 random(GENERATE(1U, 2U, 3U));
  std::atomic<bool> exaggerate = false;
  Frames late;
  const auto meddle = [&](Frames reply) {
    transfer::Reply header = *transfer::unseal_reply(reply[1]);
    if (exaggerate) header.count = transfer::max_tensor_values + 1;
    reply[1] = transfer::seal(header);
    // Timing decides which replies are tampered with, so every second reopening is left alone, or the retries could run
    // out.
    const bool spared = header.sequence == 0 && header.epoch % 2 == 0;
    const auto fate = spared ? 11 : random() % 12;
    if (fate == 0) return;
    if (fate == 1) {
      std::swap(late, reply);
    } else if (fate < 5) {
      std::array<zmq::message_t, 3> kernel;
      for (std::size_t frame = 0; frame < kernel.size(); ++frame) kernel[frame].copy(reply[frame]);
      transfer::send_frames(front, kernel);
    }
    transfer::send_frames(front, reply);
  };
  const std::jthread relay([&](std::stop_token stop) { relay_messages(front, back, meddle, std::move(stop)); });
  const Tensors claim = pair.receiver.claim(relayed, {});
  std::ignore = claim->names();
  for (const std::string& name : tensors->names()) CHECK(same_bits(claim->read(name), tensors->read(name)));
  exaggerate = true;
  CHECK(fails_with(claim, "limits"));
}

TEST_CASE("Chunks of an older version never become part of a newer one") {
  Pair pair;
  const std::vector<std::size_t> sizes{5, 2 * chunk_values, 5};
  const std::array versions{random_tensors(sizes), random_tensors(sizes)};
  SecureSockets sockets({});
  zmq::socket_t front = sockets.listen(zmq::socket_type::router, -1);
  const std::string relayed = SecureSockets::endpoint_of(front);
  zmq::socket_t back =
      sockets.connect(zmq::socket_type::dealer, pair.sender.offer(versions[0], Hold::while_alive).endpoint, -1);
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::array<std::string, 2>> first_seen;
  std::atomic<int> swaps = 0;
  // The second chunk for each place comes behind a replay of the first, and carries the first one's values.
  const auto meddle = [&](Frames reply) {
    const transfer::Reply header = *transfer::unseal_reply(reply[1]);
    if (header.answer == transfer::Answer::chunk && header.item != transfer::names_item) {
      const auto [old, is_new] =
          first_seen.insert({{header.item, header.offset}, {reply[1].to_string(), reply[2].to_string()}});
      auto& [old_header, old_values] = old->second;
      if (!is_new && !old_header.empty() &&
          transfer::unseal_reply(zmq::message_t(old_header))->stream != header.stream) {
        std::array replay{zmq::message_t(reply[0].to_string()), zmq::message_t(std::exchange(old_header, "")),
                          zmq::message_t(old_values)};
        transfer::send_frames(front, replay);
        reply[2] = zmq::message_t(old_values);
        ++swaps;
      }
    }
    transfer::send_frames(front, reply);
  };
  const std::jthread relay([&](std::stop_token stop) { relay_messages(front, back, meddle, std::move(stop)); });
  for (const Tensors& version : versions) {
    CHECK(same_bits(*pair.receiver.claim({relayed, pair.sender.offer(version, Hold::while_alive).id}, {}), *version));
  }
  CHECK(swaps == 4);
}

TEST_CASE("A sender that is gone or has other keys is silent, and one that is busy is not") {
  const Network network = network_with(true);
  Pair pair(network);
  const Tensors inner = random_tensors({3});
  const Tensors slow = std::make_shared<WatchedTensors>(inner, [] { std::this_thread::sleep_for(seconds(7)); });
  std::atomic<int> secret_reads = 0;
  const Tensors secret = std::make_shared<WatchedTensors>(inner, [&] { ++secret_reads; });
  const TensorsAddress address = pair.sender.offer(secret, Hold::while_alive);

  Network impostor = network_with(true);
  impostor.keys->curve_public = network.keys->curve_public;
  std::array strangers{TensorExchange({}), TensorExchange(network_with(true)), TensorExchange(impostor)};
  std::vector<std::future<bool>> silences;
  silences.reserve(strangers.size() + 1);
  for (TensorExchange& stranger : strangers) {
    silences.push_back(std::async(fails_with, stranger.claim(address, {}), "does not answer"));
  }
  // The relay keeps the port from being reused by anything else.
  const TcpRelay gone(address.endpoint, [](std::string& bytes, std::size_t) {
    bytes.clear();
    return false;
  });
  silences.push_back(std::async(fails_with, pair.receiver.claim({gone.endpoint(), address.id}, {}), "does not answer"));

  // Knowing the public key is enough for CURVE itself, so this one tests the authentication thread.
  zmq::context_t context;
  zmq::socket_t outsider(context, zmq::socket_type::dealer);
  const RunKeys own = RunKeys::generate();
  outsider.set(zmq::sockopt::linger, 0);
  outsider.set(zmq::sockopt::curve_serverkey, network.keys->curve_public);
  outsider.set(zmq::sockopt::curve_publickey, own.curve_public);
  outsider.set(zmq::sockopt::curve_secretkey, own.curve_secret);
  outsider.connect(address.endpoint);
  std::array request{transfer::seal(transfer::Request{.offer = address.id, .stream = 1, .epoch = 1, .limit = 4})};
  transfer::send_frames(outsider, request);

  CHECK(same_bits(*pair.claim(slow), *inner));
  for (auto& silence : silences) CHECK(silence.get());
  CHECK(transfer::receive_frames(outsider, {}).empty());
  CHECK(secret_reads == 0);
}

TEST_CASE("Garbage sent to the port disturbs nothing") {
  Pair pair(network_with(GENERATE(false, true)));
  const Tensors tensors = many_tensors();
  const Tensors claim = pair.claim(tensors);
  std::ignore = claim->names();
  const std::string greeting = std::string("\xff\0\0\0\0\0\0\0\0\x7f\x03\x01", 12);
  std::mt19937 random(7);
  for (std::size_t attempt = 0; attempt < 90; ++attempt) {
    std::string garbage = attempt % 3 == 0 ? "" : greeting + (attempt % 3 == 1 ? "NULL" : "CURVE");
    if (!garbage.empty()) garbage.resize(64);
    for (std::size_t bytes = random() % 3000; bytes > 0; --bytes) garbage.push_back(static_cast<char>(random()));
    const int socket = testing::connect_on_loopback(TensorExchange::origin_of(*claim)->endpoint);
    ::send(socket, garbage.data(), garbage.size(), MSG_NOSIGNAL);
    std::this_thread::sleep_for(milliseconds(2));
    ::close(socket);
  }
  CHECK(same_bits(*claim, *tensors));
  CHECK(same_bits(*pair.claim(tensors), *tensors));
}

TEST_CASE("A read ends on a stop request, on the sender's own error, on a bad address and with its exchange") {
  std::stop_source stop;
  std::atomic<bool> gave_up = false;
  Pair pair;
  const Tensors inner = random_tensors({3});
  const Tensors stopping = std::make_shared<WatchedTensors>(inner, [&] {
    stop.request_stop();
    eventually([&] { return gave_up.load(); });
  });
  {
    const InterruptScope scope(stop.get_token());
    CHECK_THROWS_AS(read_all(*pair.claim(stopping)), Interrupted);
    gave_up = true;
  }
  const Tensors broken = std::make_shared<WatchedTensors>(inner, [] { throw std::runtime_error("the disk is gone"); });
  CHECK(fails_with(pair.claim(broken), "the disk is gone"));
  CHECK(fails_with(pair.receiver.claim({"nonsense", 1}, {.releases = true}), "nonsense"));

  auto brief = std::make_unique<TensorExchange>(Network{});
  const Tensors orphan = brief->claim(pair.sender.offer(inner, Hold::while_alive), {});
  std::ignore = orphan->names();
  brief.reset();
  CHECK(fails_with(orphan, "stopped"));
}

TEST_CASE("A busy port is an error") {
  SecureSockets first({});
  const zmq::socket_t taken = first.listen(zmq::socket_type::router, 1);
  const std::string endpoint = SecureSockets::endpoint_of(taken);
  const int port = std::stoi(endpoint.substr(endpoint.rfind(':') + 1));
  CHECK_THROWS_AS(TensorExchange({.ports = {port, port}}), std::runtime_error);
}

}  // namespace
}  // namespace troupe
