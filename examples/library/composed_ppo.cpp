// PPO, composed from the five typed actors.
// Usage: composed_ppo configs/tiny.yaml [key=value ...]

#include <troupe/actors.h>

#include <iostream>

namespace {

struct Printer : troupe::RunObserver {
  void on_evaluation(std::int64_t step, const troupe::Metrics& metrics) override {
    std::cout << "step " << step << ": reward " << metrics.at("eval/reward") << '\n';
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw troupe::InputError("usage: composed_ppo CONFIG [key=value ...]");
  std::vector<std::string> overrides = {"algorithm.advantage=gae", "critic.lr=3e-4"};
  overrides.insert(overrides.end(), argv + 2, argv + argc);
  troupe::Job job(argv[1], overrides);

  const auto compose = [&job](caf::actor_system& system) {
    const troupe::BroadcasterActor broadcaster = troupe::spawn_broadcaster(system);
    return troupe::Actors{.broadcaster = broadcaster,
                          .generator = troupe::spawn_generator(system, job.make_inference_engine(), broadcaster),
                          .reward = troupe::spawn_reward(system, job.make_reward()),
                          .policy = troupe::spawn_policy(system, job.make_policy(), job.make_reference()),
                          .critic = troupe::spawn_critic(system, job.make_critic())};
  };
  Printer printer;
  return job.train({.compose = compose, .observer = &printer}).ending == troupe::Ending::done ? 0 : 1;
} catch (const troupe::InputError& mistake) {
  std::cerr << mistake.what() << '\n';
  return 2;
}
