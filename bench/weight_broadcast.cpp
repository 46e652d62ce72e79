// Times the transfer of one version from a trainer's weights to a generator in another process, beside plain TCP on
// loopback. Usage: weight_broadcast [ROUNDS [WORDS]], for the cases whose names hold WORDS. The model has
// SmolLM2-135M's shape, and random weights.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <system_error>

#include "engines/inference/inference_engine.h"
#include "engines/support/memory.h"
#include "engines/support/stopwatch.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "engines/weights/model_io.h"

namespace troupe {
namespace {

ModelSource smollm_shape() {
  ModelSource source = open_model("builtin:tiny");
  source.files["config.json"] =
      R"({"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
      "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": true,
      "max_position_embeddings": 8192, "eos_token_id": 15})";
  return source;
}

std::size_t bytes_of(const ModelSource& model) {
  return inspect_model(model).parameters * sizeof(float);
}

/// One end of a TCP connection.
struct Link {
  int socket = -1;

  void write(const void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      done += checked(::send(socket, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL));
    }
  }

  void read(void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;)
      done += checked(::read(socket, static_cast<char*>(data) + done, size - done));
  }

  static ssize_t checked(ssize_t count) {
    if (count <= 0) throw std::runtime_error("the other process is gone");
    return count;
  }
};

std::array<Link, 2> connected_on_loopback() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  const int listener = ::socket(AF_INET, SOCK_STREAM, 0);
  const int client = ::socket(AF_INET, SOCK_STREAM, 0);
  if (::bind(listener, name, size) != 0 || ::listen(listener, 1) != 0 || ::getsockname(listener, name, &size) != 0 ||
      ::connect(client, name, size) != 0) {
    throw std::system_error(errno, std::generic_category(), "loopback");
  }
  const int server = ::accept(listener, nullptr, nullptr);
  ::close(listener);
  return {Link{server}, Link{client}};
}

struct FlatAddress {
  std::array<char, 64> endpoint{};
  std::uint64_t id = 0;
};

/// Offers the weights on each network, and on request sends as many bytes over plain TCP.
void run_trainer(const Link& link, const ModelSource& model, const std::array<Network, 2>& networks) {
  const auto weights = load_policy(model, {}, 0);
  std::array exchanges{TensorExchange(networks[0]), TensorExchange(networks[1])};
  for (TensorExchange& exchange : exchanges) {
    const TensorsAddress address = exchange.offer(weights, Hold::while_alive);
    FlatAddress flat{.id = address.id};
    address.endpoint.copy(flat.endpoint.data(), flat.endpoint.size() - 1);
    link.write(&flat, sizeof flat);
  }
  const std::vector<char> plain(bytes_of(model), 1);
  for (char asked = 0; ::read(link.socket, &asked, 1) == 1;) link.write(plain.data(), plain.size());
}

struct Case {
  std::string name;
  std::function<void()> run;
  std::vector<double> seconds;
};

/// Alternates the cases, after one round that is not counted. The first case is the baseline.
void measure(std::vector<Case>& cases, int rounds, std::size_t bytes) {
  for (int round = 0; round <= rounds; ++round) {
    for (Case& each : cases) {
      const Stopwatch watch;
      each.run();
      const double seconds = watch.seconds();
      if (round > 0) each.seconds.push_back(seconds);
    }
  }
  fmt::print("{:.0f} MB of fp32 weights, medians of {} rounds\n\n", static_cast<double>(bytes) / 1e6, rounds);
  fmt::print("| Transfer | Seconds | GB of fp32 weights a second | Of raw TCP |\n| --- | --- | --- | --- |\n");
  for (Case& each : cases) {
    std::ranges::sort(each.seconds);
    const double median = each.seconds[rounds / 2];
    fmt::print("| {} | {:.3f} | {:.2f} | {:.2f} |\n", each.name, median, static_cast<double>(bytes) / median / 1e9,
               cases.front().seconds[rounds / 2] / median);
  }
}

void run_generator(const Link& link, const ModelSource& model, const std::array<Network, 2>& networks, int rounds,
                   const std::string& words) {
  const auto engine = inference_engines().make("paged", {.model = model, .kv_cache_bytes = 64 << 20});
  std::array exchanges{TensorExchange(networks[0]), TensorExchange(networks[1])};
  std::vector<char> plain(bytes_of(model));
  std::shared_ptr<const NamedTensors> installed;
  std::vector<Case> cases{{.name = "raw TCP", .run = [&] {
                             link.write("?", 1);
                             link.read(plain.data(), plain.size());
                           }}};
  for (TensorExchange& exchange : exchanges) {
    FlatAddress flat;
    link.read(&flat, sizeof flat);
    for (const TransferType type : {TransferType::fp32, TransferType::bf16}) {
      const auto claim = [&exchange, flat, type] {
        return exchange.claim({flat.endpoint.data(), flat.id}, {.type = type});
      };
      const std::string name = fmt::format("{}, {}", &exchange == exchanges.data() ? "unencrypted" : "encrypted",
                                           type == TransferType::fp32 ? "fp32" : "bf16");
      cases.push_back(
          {.name = name + ", ready to install", .run = [&, claim] { installed = engine->prepare(claim()); }});
      cases.push_back({.name = name + ", only received", .run = [claim] {
                         const auto tensors = claim();
                         for (const std::string& each : tensors->names()) std::ignore = tensors->read(each);
                       }});
    }
  }
  const auto unwanted = [&](const Case& each) { return each.name.find(words) == std::string::npos; };
  cases.erase(std::remove_if(cases.begin() + 1, cases.end(), unwanted), cases.end());
  measure(cases, rounds, plain.size());
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  troupe::keep_freed_memory();  // As the troupe program does.
  const int rounds = std::max(1, count > 1 ? std::stoi(arguments[1]) : 5);
  const troupe::ModelSource model = troupe::smollm_shape();
  const std::array networks{troupe::Network{}, troupe::Network{.keys = troupe::RunKeys::generate()}};
  const auto [trainer, generator] = troupe::connected_on_loopback();
  const pid_t child = ::fork();
  if (child == 0) {
    ::close(generator.socket);
    troupe::run_trainer(trainer, model, networks);
    return 0;
  }
  ::close(trainer.socket);
  troupe::run_generator(generator, model, networks, rounds, count > 2 ? arguments[2] : "");
  ::close(generator.socket);
  ::waitpid(child, nullptr, 0);
}
