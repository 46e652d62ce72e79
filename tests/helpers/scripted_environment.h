#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "engines/environments/episode_host.h"
#include "engines/hub/tiny_model.h"
#include "engines/text/text_codec.h"

namespace troupe::scripted {

/// The environment `scripted`, while this lives. Its episodes have three turns, with one token between them, and each
/// turn earns 1 more than the episode's place in its group.
class Tools {
 public:
  Tools() {
    static const bool added = [] {
      environments().add("scripted", [](const EnvironmentSettings&) { return std::make_shared<Instance>(); });
      return true;
    }();
    current = added ? this : nullptr;
  }

  static std::shared_ptr<const EpisodeRules> rules(const EnvironmentSettings& settings) {
    static const auto text = std::make_shared<const TextCodec>(tiny_model_name, tiny_model().files);
    return std::make_shared<EpisodeRules>(EpisodeRules{settings, {.chat_template = false}, text, 1000});
  }

  /// Episodes that have had a turn and have not been closed.
  [[nodiscard]] int half_played() const { return half_played_; }

  bool saves = false;
  std::function<std::string(const EpisodeStart&)> opening = [](const EpisodeStart&) { return ""; };
  std::function<void(const EpisodeStart&)> on_step = [](const EpisodeStart&) {};  ///< It may wait or throw.

 private:
  struct Instance final : Environment {
    EpisodeStart start;
    int turns = 0;

    Opening init(const EpisodeStart& given) override {
      start = given;
      turns = std::stoi(start.state.value_or("0"));
      return {.messages = current->opening(start)};
    }

    EnvironmentStep step(const std::string& /*action*/) override {
      current->on_step(start);
      if (++turns == 1) ++current->half_played_;
      return {.observations = {{.content = "+"}},
              .reward = static_cast<double>(1 + start.sample),
              .done = turns == 3,
              .state = current->saves ? std::optional(std::to_string(turns)) : std::nullopt};
    }

    void close() override { --current->half_played_; }
  };

  static inline Tools* current = nullptr;
  std::atomic<int> half_played_ = 0;
};

}  // namespace troupe::scripted
