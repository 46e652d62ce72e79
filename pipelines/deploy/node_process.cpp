#include "pipelines/deploy/node_process.h"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "actors/actor_factories.h"
#include "actors/cluster/broadcast.h"
#include "actors/cluster/network_actor_system.h"
#include "actors/cluster/node_agent.h"
#include "actors/cluster/shipped_files.h"
#include "actors/runtime/actor_system.h"
#include "engines/devices/devices.h"
#include "engines/distributed/rank_group.h"
#include "engines/model/families/families.h"
#include "engines/model/layout.h"
#include "engines/ops/cpu/instruction_set.h"
#include "engines/ops/cpu/thread_pool.h"
#include "engines/rewards/reward_files.h"
#include "engines/rewards/reward_placement.h"
#include "engines/support/files.h"
#include "engines/support/host_name.h"
#include "engines/support/interrupt.h"
#include "engines/support/memory.h"
#include "engines/text/text_codec.h"
#include "engines/weight_sync/tensor_exchange.h"
#include "engines/weight_sync/weight_links.h"
#include "messages/stored_tensors.h"
#include "pipelines/config/node_plan.h"
#include "pipelines/config/placement.h"
#include "pipelines/config/sources.h"
#include "pipelines/deploy/engines.h"
#include "pipelines/launch/addresses.h"
#include "pipelines/plan/hardware.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds join_patience{30};
constexpr std::chrono::milliseconds entry_poll{1000};
/// How long a node waits for a silent controller, in multiples of cluster.silence_timeout_seconds. The controller must
/// notice a dead link first, or it would take the node for one that crashed.
constexpr double controller_patience = 2.5;

/// Blocking requests to the supervisor, from any thread. The agent ends the process if the supervisor is gone.
class SupervisorClient final : public Rendezvous {
 public:
  SupervisorClient(caf::actor_system& system, SupervisorHandle supervisor)
      : system_(&system), supervisor_(std::move(supervisor)) {}

  Assignment join(const Join& request, const NodeHandle& agent) {
    auto assignment = ask<Assignment>(caf::duration(join_patience), request, agent);
    node_ = assignment.node;
    return assignment;
  }

  std::string fetch(const FileRequest& file) { return ask<Bytes>(caf::infinite, file).bytes; }

  /// A separate rendezvous table, for one role's ranks or the two ends of one weight link.
  [[nodiscard]] std::shared_ptr<SupervisorClient> table_of(
      const std::string& name, std::optional<std::chrono::milliseconds> patience = std::nullopt) const {
    auto table = std::make_shared<SupervisorClient>(*this);
    table->prefix_ = name + "/";
    table->entry_patience_ = patience;
    return table;
  }

  void set(const std::string& key, const std::string& value) override {
    caf::anon_send(supervisor_, SetEntry{.node = node_, .key = prefix_ + key, .value = value});
  }

  std::string get(const std::string& key) override {
    const GetEntry request{prefix_ + key};
    if (!entry_patience_) return ask<Bytes>(caf::infinite, request).bytes;
    // Short requests let a transfer be interrupted while it waits for its peer.
    for (auto left = *entry_patience_ - entry_poll;; left -= entry_poll) {
      throw_if_interrupted();
      try {
        return ask<Bytes>(caf::duration(entry_poll), request).bytes;
      } catch (const std::runtime_error&) {
        if (left.count() <= 0) throw;
      }
    }
  }

 private:
  template <class Answer, class... Parts>
  Answer ask(const caf::duration& patience, const Parts&... message) {
    const caf::scoped_actor self(*system_);
    Answer answer;
    self->request(supervisor_, patience, message...)
        .receive([&](Answer& value) { answer = std::move(value); },
                 [&](caf::error& error) { throw std::runtime_error(to_failure(*system_, "", error).cause); });
    return answer;
  }

  caf::actor_system* system_;
  SupervisorHandle supervisor_;
  std::int64_t node_ = 0;
  std::string prefix_;
  std::optional<std::chrono::milliseconds> entry_patience_;
};

Config parse_config(const std::string& yaml) {
  std::string path = fs::temp_directory_path() / "troupe-config-XXXXXX";
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "cannot create " + path);
  const bool written = ::write(descriptor, yaml.data(), yaml.size()) == std::ssize(yaml);
  ::close(descriptor);
  Diagnostics diagnostics;
  Config config = written ? read_config(path, {}, Purpose::train, diagnostics) : Config{};
  fs::remove(path);
  if (!written) throw std::runtime_error("cannot write " + path);
  // The controller has shown the warnings. A mistake means that this program lacks a component that the controller's
  // program registers.
  if (!diagnostics.mistakes().empty()) diagnostics.report();
  return config;
}

/// Makes the actors of a node's workers.
class WorkerFactory final : public EngineMaker {
 public:
  WorkerFactory(NetworkActorSystem& network, SupervisorClient& client, const Assignment& assignment, Config config,
                const Network& listening)
      : system_(network.actor_system().system()),
        client_(client),
        config_(std::move(config)),
        address_(listening.address),
        neighbours_(static_cast<int>(assignment.nodes_on_host)),
        exchange_(std::make_shared<TensorExchange>(listening)) {
    network.route_through(exchange_, NetworkActorSystem::Side::node);
    limit_cores(config_.threads.value_or(std::max(1, core_budget() / neighbours_)));
  }

  /// Adds the worker to `actors`.
  StatusActor spawn(const WorkerSpec& worker, const SupervisorHandle& supervisor, const NodeAgentActor& agent,
                    NodeActors& actors) {
    worker_ = &worker;
    ranks_ = nullptr;
    if (holds_model(config_, worker.role)) {
      const WorkerSlot slot{.role = worker.role, .rank = worker.rank, .devices = worker.devices};
      devices_ = take_devices(config_, slot);
      config_.placement = devices_.placement;
      if (config_.placement.device == DeviceKind::cuda) check_gpu_slot(config_, slot);
    }
    if (worker.role == role::generator || (worker.role == role::policy && !links_)) open_links();
    const Workplace here{.system = system_, .engines = *this, .rank = worker.rank};
    if (worker.role == role::generator) return actors.generator = generator(here, agent);
    if (worker.role == role::reward) return actors.reward = actor_factories().reward(here);
    if (worker.role == role::policy) return actors.policy = actor_factories().policy(here);
    if (worker.role == role::critic) return actors.critic = actor_factories().critic(here);
    if (worker.role == role::teacher) return actors.teacher = actor_factories().teacher(here);
    return actors.broadcaster = spawn_cluster_broadcaster(system_, supervisor);
  }

  std::shared_ptr<InferenceEngine> make_inference_engine() override {
    const ModelSource source = model_of(role::generator);
    const OpenModel model{.source = source, .text = std::make_shared<const TextCodec>(source.name, source.files)};
    if (!config_.generator.kv_cache_gb && config_.placement.device == DeviceKind::cpu) {
      config_.generator.kv_cache_gb = static_cast<double>(available_memory_bytes()) / 4 / neighbours_ / bytes_per_gib;
    }
    return inference_ = make_generator(config_, model, devices_);
  }

  std::shared_ptr<Reward> make_reward() override {
    RewardSettings settings = whole_reward(config_);
    give_scripts(settings, shipped_scripts(worker_of(role::reward).files));
    if (const auto root = mirror(worker_of(role::reward).files)) relocate_reward(settings, *root);
    return make_reward_on(settings, config_.placement);
  }

  std::shared_ptr<TrainingEngine> make_policy() override {
    const ModelSource model = model_of(role::policy);
    return troupe::make_policy(config_, model, join_ranks(config_.policy));
  }

  std::shared_ptr<TrainingEngine> make_critic() override {
    const ModelSource model = model_of(role::critic);
    return troupe::make_critic(config_, model, join_ranks(config_.critic));
  }

  std::shared_ptr<TrainingEngine> make_teacher() override {
    const ModelSource model = model_of(role::teacher);
    return troupe::make_teacher(config_, model, join_ranks(config_.teacher));
  }

  std::shared_ptr<TrainingEngine> make_reference() override {
    const WorkerSpec& worker = worker_of(role::policy);
    const ModelSource model = source_of(worker.reference.value_or(worker.model));
    return troupe::make_reference(config_, model, join_ranks(config_.policy));
  }

 private:
  std::optional<fs::path> mirror(const std::vector<ShippedFile>& files) {
    return mirror_files(files, [this](const FileRequest& file) { return client_.fetch(file); });
  }

  /// A node is sent only the files of its own roles.
  const WorkerSpec& worker_of(const std::string& role) const {
    if (worker_->role != role)
      throw InputError("in a cluster, a " + worker_->role + " cannot make a " + role + "'s engine");
    return *worker_;
  }

  ModelSource model_of(const std::string& role) { return source_of(worker_of(role).model); }

  ModelSource source_of(const ShippedModel& model) {
    ModelSource source{.name = model.name, .files = model.files, .random_weights = model.random_weights};
    const fs::path root = mirror(model.weights).value_or("/");
    for (const ShippedFile& file : model.weights)
      source.weight_files.push_back(root / fs::path(file.path).relative_path());
    return source;
  }

  [[nodiscard]] std::chrono::milliseconds collective_timeout() const {
    return std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(config_.cluster.collective_timeout_seconds));
  }

  /// The policy and its reference compute on one thread, and share a RankGroup.
  std::shared_ptr<RankGroup> join_ranks(const TrainerConfig& trainer) {
    if (trainer.workers == 1 || ranks_) return ranks_;
    return ranks_ = join_rank_group({.rank = worker_->rank,
                                     .size = trainer.workers,
                                     .address = address_,
                                     .rendezvous = client_.table_of(worker_->role),
                                     .placement = config_.placement,
                                     .device_timeout = collective_timeout(),
                                     .device_identity = device_identity(config_.placement)});
  }

  void open_links() {
    const ClusterConfig& cluster = config_.cluster;
    if (cluster.weight_transport == WeightTransport::zeromq) return;
    if (config_.placement.device == DeviceKind::cuda && receives_beside_collectives(config_, worker_->role)) return;
    const std::chrono::duration<double> patience(cluster.transfer_patience_seconds());
    LinkSettings settings{.placement = config_.placement,
                          .device_identity = device_identity(config_.placement),
                          .address = address_,
                          .between_cpus = cluster.weight_transport == WeightTransport::collective,
                          .timeout = std::chrono::ceil<std::chrono::milliseconds>(patience)};
    // NCCL may take minutes over its first connection between hosts.
    if (config_.placement.device == DeviceKind::cuda) settings.connect_timeout = collective_timeout();
    if (!rounds_every_weight()) settings.placement.dtype = ComputeType::fp32;
    settings.rendezvous = [client = client_, wait = settings.timeout](std::uint64_t link) {
      return client.table_of("link " + std::to_string(link), wait);
    };
    links_ = std::make_shared<WeightLinks>(exchange_, std::move(settings));
  }

  /// If so, bf16 on the wire loses nothing. The CPU kernels keep norms and biases exact, and every engine keeps
  /// adapters, routers and a delta net's decay so.
  [[nodiscard]] bool rounds_every_weight() const {
    const Placement placement = config_.placement;
    if (placement.dtype != ComputeType::bf16 || cpu_kernels(placement) != nullptr || config_.lora.rank > 0)
      return false;
    const ModelLayout layout(read_architecture({.name = worker_->model.name, .files = worker_->model.files}),
                             Head::policy);
    return std::ranges::none_of(layout.slots(), &TensorSlot::exact);
  }

  /// A deterministic run pins every version, and pinned ones come in fp32.
  [[nodiscard]] bool receives_bf16() const {
    return config_.cluster.bf16_weights || (rounds_every_weight() && !config_.rl.deterministic);
  }

  ReceiverActor generator(const Workplace& here, const NodeAgentActor& agent) {
    const BroadcasterActor broadcaster = actor_factories().broadcaster(here);
    const GeneratorActor sampler = actor_factories().generator(here, broadcaster);
    caf::anon_send(agent, StatusActor(sampler));
    const auto prepare = [engine = std::exchange(inference_, nullptr),
                          links = links_](const ReceiverSettings::Tensors& claim) {
      const ReceiverSettings::Tensors tensors = links ? links->route(claim) : claim;
      return engine ? engine->prepare(tensors) : store_tensors(*tensors);
    };
    const RlSettings& rl = config_.rl;
    return spawn_weight_receiver(
        system_, sampler, broadcaster,
        {.exchange = exchange_,
         .prepare = prepare,
         .bf16 = receives_bf16(),
         .versions_kept = rl.deterministic ? static_cast<std::size_t>(rl.rollout.max_staleness) + 1 : 1});
  }

  caf::actor_system& system_;
  SupervisorClient& client_;
  Config config_;
  std::string address_;
  int neighbours_;
  std::shared_ptr<TensorExchange> exchange_;
  std::shared_ptr<WeightLinks> links_;
  const WorkerSpec* worker_ = nullptr;
  WorkerDevices devices_;
  std::shared_ptr<RankGroup> ranks_;
  std::shared_ptr<InferenceEngine> inference_;  ///< If the generator's factory made one.
};

[[noreturn]] void join_and_work(const NodeSettings& settings, NetworkActorSystem& network) {
  caf::actor_system& system = network.actor_system().system();
  const auto supervisor = network.connect<SupervisorHandle>(settings.controller);
  const NodeAgentActor agent = spawn_node_agent(system, supervisor);
  const auto fail = [agent](const std::string& cause) { caf::anon_send(agent, Failure{.cause = cause}); };
  network.report_unsendable(fail);
  SupervisorClient client(system, supervisor);
  const Assignment assignment =
      client.join({.name = settings.name, .launch = settings.launch, .host = host_name(), .pid = ::getpid()}, agent);

  Config config = parse_config(assignment.config);
  // Loopback cannot be cut, so there a silent controller is only suspended. If it dies, its connection closes.
  const double patience = settings.controller.starts_with("127.") && config.cluster.launcher == LauncherKind::local
                              ? std::numeric_limits<double>::infinity()
                              : controller_patience * config.cluster.silence_timeout_seconds;
  caf::anon_send(agent, StartHeartbeats{assignment.node, patience});
  const std::stop_callback on_signal(settings.catch_signals(), [&] {
    caf::anon_send(agent, NodeFailure{.node = assignment.node, .cause = "it was sent a signal", .signalled = true});
  });
  try {
    const Network listening{
        .address = node_address(config.cluster, settings.controller.substr(0, settings.controller.rfind(':'))),
        .ports = config.cluster.ports,
        .keys = settings.keys,
        .patience_seconds = config.cluster.transfer_patience_seconds()};
    WorkerFactory factory(network, client, assignment, std::move(config), listening);
    NodeActors actors;
    std::vector<StatusActor> workers;
    for (const WorkerSpec& worker : assignment.workers) {
      workers.push_back(factory.spawn(worker, supervisor, agent, actors));
      spdlog::info("{} {} is ready", worker.role, worker.rank);
    }
    caf::anon_send(agent, std::move(actors), std::move(workers));
  } catch (const std::exception& error) {
    fail(error.what());
  }
  while (true) ::pause();
}

}  // namespace

void run_node(const NodeSettings& settings) {
  NetworkActorSystem network({.keys = settings.keys});
  try {
    join_and_work(settings, network);
  } catch (const std::exception& error) {
    end_node(error.what());
  }
}

}  // namespace troupe
