#include "engines/weight_sync/weight_links.h"

#include <ATen/ops/arange.h>
#include <c10/util/accumulate.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>
#include <utility>

#include "engines/ops/common/tensors.h"
#include "engines/support/files.h"
#include "engines/support/tensor_pieces.h"
#include "engines/weights/device_tensors.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using std::chrono::milliseconds;
using Tensors = std::shared_ptr<const NamedTensors>;

constexpr milliseconds timeout{1000};

at::Tensor ramp(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kFloat).mul_(0.37).view(shape);
}

/// A link reads these tensors in place, and ZeroMQ through `read`.
struct Offered final : DeviceTensors {
  explicit Offered(std::map<std::string, at::Tensor> values) : tensors(std::move(values)) {}

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> all;
    all.reserve(tensors.size());
    for (const auto& [name, values] : tensors) all.push_back(name);
    return all;
  }

  [[nodiscard]] at::Tensor tensor(const std::string& name) const override {
    ++reads;
    if (on_read) on_read();
    return tensors.at(name);
  }

  [[nodiscard]] TensorData read(const std::string& name) const override {
    went_over_zeromq = true;
    return DeviceTensors::read(name);
  }

  std::map<std::string, at::Tensor> tensors;
  std::function<void()> on_read;
  mutable std::atomic<int> reads = 0;
  mutable std::atomic<bool> went_over_zeromq = false;
};

std::shared_ptr<Offered> offered(std::map<std::string, at::Tensor> tensors = {{"w", ramp({5, 7})}}) {
  return std::make_shared<Offered>(std::move(tensors));
}

bool eventually(const std::function<bool()>& holds) {
  for (int attempt = 0; attempt < 6000 && !holds(); ++attempt) std::this_thread::sleep_for(milliseconds(5));
  return holds();
}

/// Holds a folder for each link, which this process shares with its peers.
std::filesystem::path tables() {
  if (const char* const given = std::getenv("TROUPE_TEST_TABLES")) return given;
  static const TempFolder own;
  return own.path();
}

std::ptrdiff_t links_made() {
  return std::distance(std::filesystem::directory_iterator(tables()), {});
}

struct FolderTable final : Rendezvous {
  explicit FolderTable(std::uint64_t link) : folder(tables() / std::to_string(link)) {
    std::filesystem::create_directories(folder);
  }

  [[nodiscard]] std::filesystem::path file(const std::string& key) const {
    return folder / std::to_string(std::hash<std::string>()(key));
  }
  void set(const std::string& key, const std::string& value) override { write_file(file(key), value); }
  std::string get(const std::string& key) override {
    eventually([&] { return std::filesystem::exists(file(key)); });
    return read_file(file(key));
  }

  std::filesystem::path folder;
};

LinkSettings on(const std::string& device, ComputeType type = ComputeType::fp32) {
  return {.placement = {.dtype = type},
          .device_identity = device,
          .between_cpus = true,
          .timeout = timeout,
          .rendezvous = [](std::uint64_t link) { return std::make_shared<FolderTable>(link); }};
}

struct Process {
  explicit Process(const LinkSettings& settings = on(""), const Network& network = {.patience_seconds = 1})
      : exchange(std::make_shared<TensorExchange>(network)), links(exchange, settings) {}

  TensorsAddress offer(const Tensors& tensors) const { return exchange->offer(tensors, Hold::while_alive); }

  Tensors claim(const TensorsAddress& address, TransferType type = TransferType::fp32) {
    return links.route(exchange->claim(address, {.type = type}));
  }

  bool gets_ramp(const TensorsAddress& address) { return read_tensor(*claim(address), "w").equal(ramp({5, 7})); }

  std::shared_ptr<TensorExchange> exchange;
  WeightLinks links;
};

TEST_CASE("Tensors cross a link exactly, in the receiver's type") {
  const auto [compute, transfer] =
      GENERATE(table<ComputeType, TransferType>({{ComputeType::fp32, TransferType::fp32},
                                                 {ComputeType::bf16, TransferType::fp32},
                                                 {ComputeType::fp32, TransferType::bf16}}));
  const bool exact = compute == ComputeType::fp32 && transfer == TransferType::fp32;
  const Network secured{.keys = RunKeys::generate()};
  const auto small_buckets = [](LinkSettings settings) {
    settings.bucket_values = 50;
    return settings;
  };
  const Process trainer(small_buckets(on("")), secured);
  Process generator(small_buckets(on("", compute)), secured);
  const auto weights = offered({{"strided", ramp({5, 7}).t()},
                                {"empty", ramp({0, 3})},
                                {"half", ramp({9}).to(at::kBFloat16)},
                                {"three slices", ramp({3, 41})}});
  const Tensors claim = generator.claim(trainer.offer(weights), transfer);
  CHECK(claim->names() == weights->names());
  for (const auto& [name, values] : weights->tensors) {
    const at::Tensor arrived = read_tensor(*claim, name);
    REQUIRE(arrived.scalar_type() == (exact ? at::kFloat : at::kBFloat16));
    CHECK(arrived.equal(cast_weights(values, arrived.scalar_type())));
  }
  CHECK_FALSE(weights->went_over_zeromq);
}

TEST_CASE("Neighbouring tensors cross a link in one bucket") {
  LinkSettings settings = on("");
  settings.bucket_values = 100;
  const Process trainer;
  Process generator(settings);
  const auto weights = offered({{"a", ramp({60})}, {"b", ramp({5, 8})}, {"c", ramp({7})}});
  const Tensors claim = generator.claim(trainer.offer(weights));
  const at::Tensor a = read_tensor(*claim, "a");
  CHECK(read_tensor(*claim, "b").is_alias_of(a));
  CHECK_FALSE(read_tensor(*claim, "c").is_alias_of(a));
  CHECK(weights->reads == 3);
  CHECK(read_tensor(*claim, "b").equal(ramp({5, 8})));
}

TEST_CASE("Shards are joined, and only those on another GPU come over a link") {
  const at::Tensor whole = ramp({4, 6});
  const std::array<Process, 3> ranks{Process(on("same GPU")), Process(on("other GPU")), Process(on(""))};
  std::vector<std::shared_ptr<Offered>> shards;
  std::vector<ShardAddress> addresses;
  for (std::int64_t rank = 0; rank < 3; ++rank) {
    const TensorPiece piece{.tensor = "w", .shape = {4, 6}, .rows = {0, 4}, .columns = {2 * rank, 2}};
    shards.push_back(offered({{piece.name(), whole.narrow(1, 2 * rank, 2)}}));
    const TensorsAddress address = ranks[rank].offer(shards.back());
    addresses.push_back({address.endpoint, address.id});
  }
  Process generator(on("same GPU", ComputeType::bf16));
  const Tensors claim = generator.claim({addresses[0].endpoint, addresses[0].id, {addresses[1], addresses[2]}});
  CHECK(claim->names() == std::vector<std::string>{"w"});
  CHECK(read_tensor(*claim, "w").equal(cast_weights(whole, at::kBFloat16)));
  for (int rank = 0; rank < 3; ++rank) CHECK(shards[rank]->went_over_zeromq == (rank != 1));
}

TEST_CASE("CPUs are linked only if that is asked for") {
  const Process trainer;
  Process generator(LinkSettings{});
  const auto weights = offered();
  CHECK(generator.gets_ramp(trainer.offer(weights)));
  CHECK(weights->went_over_zeromq);
}

TEST_CASE("One link serves version after version, and keeps each only while it is read") {
  const Process trainer;
  Process generator;
  const std::ptrdiff_t before = links_made();
  auto first = offered();
  const std::weak_ptr<Offered> watched = first;
  const TensorsAddress address = trainer.offer(first);
  Tensors claim = generator.claim(address);
  CHECK_THROWS_AS(read_tensor(*claim, "missing"), TransferError);
  first.reset();
  CHECK(claim->read("w").shape == std::vector<std::int64_t>{5, 7});
  claim.reset();
  CHECK(eventually([&] { return watched.expired(); }));
  CHECK_THROWS_WITH(generator.gets_ramp(address), ContainsSubstring("no longer holds"));

  const auto second = offered();
  CHECK(generator.gets_ramp(trainer.offer(second)));
  CHECK(links_made() == before + 1);
}

TEST_CASE("A sender that is busy for longer than the timeouts is waited for") {
  const Process trainer;
  Process generator;
  const auto weights = offered();
  weights->on_read = [] { std::this_thread::sleep_for(timeout * 3 / 2); };
  CHECK(generator.gets_ramp(trainer.offer(weights)));
}

TEST_CASE("A link that the sender dropped while it was idle is made again") {
  LinkSettings imsmall_buckets = on("");
  imsmall_buckets.idle_lifetime = milliseconds(200);
  const Process trainer(imsmall_buckets);
  Process generator;
  const auto weights = offered();
  CHECK(generator.gets_ramp(trainer.offer(weights)));
  const std::ptrdiff_t before = links_made();
  std::this_thread::sleep_for(2 * imsmall_buckets.idle_lifetime);
  CHECK(generator.gets_ramp(trainer.offer(weights)));
  CHECK(links_made() == before + 1);
}

/// Its standard input is the pipe on which it tells its own address.
TEST_CASE("peer", "[.]") {
  const char* const told = std::getenv("TROUPE_TEST_OFFER");
  if (told == nullptr) SKIP("another test starts this one");
  TensorsAddress address;
  std::istringstream(told) >> address.endpoint >> address.id;
  Process self;
  const auto weights = offered();
  const TensorsAddress own = self.offer(weights);
  const std::string line = own.endpoint + " " + std::to_string(own.id);
  REQUIRE(::write(STDIN_FILENO, line.data(), line.size()) > 0);
  for (int read = 0; read < 2 && address.id != 0; ++read) read_tensor(*self.claim(address), "w");
  std::this_thread::sleep_for(std::chrono::seconds(60));
}

/// Another process, which offers the ramp and fetches `wanted` twice, if that is given.
class Peer {
 public:
  explicit Peer(const TensorsAddress& wanted = {.endpoint = "none"}) {
    std::string program = "/proc/self/exe";
    std::string test = "peer";
    std::string variable = "TROUPE_TEST_OFFER=" + wanted.endpoint + " " + std::to_string(wanted.id);
    const std::array<char*, 3> arguments{program.data(), test.data()};
    std::string folder = "TROUPE_TEST_TABLES=" + tables().string();
    const std::array<char*, 3> environment{variable.data(), folder.data()};
    std::array<int, 2> pipe{};
    REQUIRE(::pipe(pipe.data()) == 0);
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, pipe[1], STDIN_FILENO);
    REQUIRE(::posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environment.data()) == 0);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(pipe[1]);
    std::array<char, 100> line{};
    REQUIRE(::read(pipe[0], line.data(), line.size() - 1) > 0);
    ::close(pipe[0]);
    std::istringstream(line.data()) >> address.endpoint >> address.id;
  }
  ~Peer() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  /// Returns once it has died or frozen.
  void halt(int signal) const {
    ::kill(pid_, signal);
    siginfo_t ignored;
    ::waitid(P_PID, pid_, &ignored, WEXITED | WSTOPPED | WNOWAIT);
  }

  void resume() const { ::kill(pid_, SIGCONT); }

  TensorsAddress address;

 private:
  pid_t pid_ = 0;
};

TEST_CASE("A receiver that dies or freezes in a transfer holds up no other, and the sender lets go of its version") {
  const Process trainer;
  Process other;
  auto weights = offered();
  const std::weak_ptr<Offered> watched = weights;
  std::atomic<bool> halted = false;
  weights->on_read = [&halted, &reads = weights->reads] {
    if (reads > 1) eventually([&] { return halted.load(); });
  };
  const Peer lost(trainer.offer(weights));
  REQUIRE(eventually([&] { return weights->reads > 1; }));
  lost.halt(GENERATE(SIGKILL, SIGSTOP));
  halted = true;
  weights.reset();

  const auto next = offered();
  CHECK(other.gets_ramp(trainer.offer(next)));
  CHECK(eventually([&] { return watched.expired(); }));
  CHECK(other.gets_ramp(trainer.offer(next)));
}

TEST_CASE("A sender that dies or freezes gives an error, and one that comes back gets a new link") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  const Peer trainer;
  Process generator;
  const Tensors claim = generator.claim(trainer.address);
  CHECK(read_tensor(*claim, "w").equal(ramp({5, 7})));
  trainer.halt(signal);
  CHECK_THROWS_AS(read_tensor(*claim, "w"), TransferError);
  if (signal == SIGKILL) return;
  trainer.resume();
  CHECK(generator.gets_ramp(trainer.address));
}

}  // namespace
}  // namespace troupe::testing
