#include "pipelines/config/render.h"
#include "pipelines/config/serve_keys.h"
#include "pipelines/serve/saved_models.h"
#include "tests/pipelines/config_fixture.h"

namespace troupe::testing {
namespace {

constexpr const char* server_config = "run: {dir: out, kind: serve}\nmodel: {path: builtin:tiny}\n";

TEST_CASE_METHOD(ConfigFixture, "a server needs no data, and says what it leaves to its clients") {
  const Config config =
      accept(server_config, {"policy.lr=1", "algorithm.advantage=gae", "policy.micro_batch_tokens=9"});
  CHECK_FALSE(config.has_critic());
  CHECK(diagnostics.warnings().size() == 2);
  CHECK_THAT(joined(diagnostics.warnings()), ContainsSubstring("policy.lr: has no effect: a server leaves this"));

  const std::string resolved = render_config(accept(server_config));
  CHECK(render_config(accept(resolved)) == resolved);
  CHECK(diagnostics.warnings().empty());
}

TEST_CASE_METHOD(ConfigFixture, "a server's workers read the same critics and base models as it does") {
  for (const char* given : {"critic.workers=1", "critic.path=builtin:tiny"}) {
    const std::string resolved = render_config(accept(server_config, {given, "serve.base_models=[some/teacher]"}));
    const Config again = accept(resolved);
    CHECK(again.has_critic());
    CHECK(again.serve.base_models == std::vector<std::string>{"some/teacher"});
    CHECK(diagnostics.warnings().empty());
  }
  CHECK_FALSE(accept(render_config(accept(server_config))).has_critic());
}

TEST_CASE_METHOD(ConfigFixture, "a server neither quantises its weights nor sends them in bf16") {
  const Config config =
      accept(server_config, {"generator.quantization=int8", "cluster.launcher=local", "cluster.weight_dtype=bf16"});
  CHECK(config.generator.quantization == Quantization::none);
  CHECK_FALSE(config.cluster.bf16_weights);
  CHECK(diagnostics.warnings().size() == 2);
}

TEST_CASE_METHOD(ConfigFixture, "only loopback does without a key") {
  for (const std::string host : {"127.0.0.1", "localhost", "'::1'"}) accept(server_config, {"serve.host=" + host});
  for (const std::string host : {"0.0.0.0", "'::'", "10.0.0.1"}) {
    CHECK_THAT(mistakes(server_config, {"serve.host=" + host}), ContainsSubstring("needs a key"));
    accept(server_config, {"serve.host=" + host, "serve.api_key_file=/key"});
  }
  CHECK_THAT(mistakes(server_config, {"serve.host=127.example"}), ContainsSubstring("not an IP address"));
}

TEST_CASE("a key is one line that the SDK would send") {
  const TempFolder folder;
  const ServeConfig serve{.api_key_file = folder / "key"};
  write_file(folder / "key", "tml-0123456789ab\r\n");
  CHECK(read_api_key(serve) == "tml-0123456789ab");
  for (const char* bad : {"", "\n", "tml-short", "0123456789abcdefgh", "tml-0123456789ab\ntml-0123456789ab"}) {
    write_file(folder / "key", bad);
    CHECK_THROWS_AS(read_api_key(serve), InputError);
  }
}

TEST_CASE("a checkpoint's path cannot leave the run folder") {
  CHECK(SavedPath::parse("tinker://ab12:train:0/sampler_weights/step-1.5").name == "step-1.5");
  for (const char* uri : {"tinker://../weights/a", "tinker://m/../a", "tinker://m/weights/..", "tinker://m/weights/",
                          "tinker://m/weights/a/../../b", "tinker:///weights/a", "/etc/weights/a", "tinker://m"}) {
    CAPTURE(uri);
    CHECK_THROWS_AS(SavedPath::parse(uri), InputError);
  }
}

}  // namespace
}  // namespace troupe::testing
