#include "actors/generator.h"

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>
#include <catch2/catch_test_macros.hpp>

#include "actors/runtime/actor_system.h"
#include "tests/helpers/scripted_engines.h"

namespace troupe {
namespace {

constexpr std::chrono::seconds deadline{60};

TEST_CASE("the generator gives partial groups under their callers' ids, and serves only the newest incarnation") {
  const auto engine = std::make_shared<scripted::Generator>();
  engine->length = [](Token row, std::uint64_t) { return row == 0 ? 1 << 30 : 1; };
  std::atomic<int> steps = 0;
  engine->yields = [&] { return ++steps > 2 && engine->held == 5; };
  {
    ActorSystem actor_system;
    const GeneratorActor generator = actor_system.add(
        spawn_generator(actor_system.system(), engine, actor_system.add(spawn_broadcaster(actor_system.system()))));
    const caf::scoped_actor self(actor_system.system());
    const auto install = [&](Version version, std::int64_t incarnation) {
      self->request(generator, deadline, WeightSnapshot{version, scripted::weights(version).tensors, incarnation})
          .receive([](Installed) {}, [](caf::error&) { FAIL(); });
    };
    const auto generate = [&](Token row, std::int64_t incarnation) {
      GenerateRequest request{.sample = {.id = 77, .prompt = {row}, .draws = {{.max_new_tokens = 1 << 30}}},
                              .incarnation = incarnation};
      return self->request(generator, deadline, std::move(request));
    };
    const auto version_of = [](auto reply) {
      Version version = -1;
      reply.receive([&](SampledGroup& group) { version = group.responses.at(0).versions.at(0); }, [](caf::error&) {});
      return version;
    };

    install(5, 0);
    const auto endless = generate(0, 0);
    scripted::wait_until([&] { return steps > 2; });
    PartialGroups partial;
    self->request(generator, deadline, PartialsRequest{})
        .receive([&](PartialGroups& answer) { partial = answer; }, [](caf::error&) {});
    REQUIRE(partial.groups.size() == 1);
    CHECK(partial.groups[0].id == 77);
    CHECK(partial.groups[0].responses[0].tokens == std::vector<Token>{5, 5});

    const auto newer = generate(1, 1);
    CHECK(version_of(endless) == -1);
    CHECK(version_of(generate(1, 0)) == -1);
    install(6, 0);
    install(2, 1);
    CHECK(version_of(newer) == 2);
  }
  CHECK(engine->installed == std::vector<Version>{5, 2});
  CHECK_FALSE(engine->has_work());
}

}  // namespace
}  // namespace troupe
