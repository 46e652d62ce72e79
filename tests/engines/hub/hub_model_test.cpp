#include "engines/hub/hub_model.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <future>
#include <optional>
#include <thread>

#include "engines/hub/file_lock.h"
#include "engines/support/error.h"
#include "engines/support/files.h"
#include "engines/support/interrupt.h"
#include "tests/engines/hub/fake_hub.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using testing::FakeHub;

auto says(const std::string& text) {
  return Catch::Matchers::MessageMatches(ContainsSubstring(text));
}

struct Hub {
  Hub() { hub.script.files = {{"config.json", "{}"}, {"tokenizer.json", "[1]"}, {"model.safetensors", weights}}; }

  [[nodiscard]] ModelSource open(WeightAccess access = WeightAccess::download) const {
    return open_hub_model("acme/small", settings, access);
  }

  [[nodiscard]] std::string opened_weights() const { return read_file(open().weight_files.at(0)); }

  /// The Range header of each request to storage.
  std::vector<std::string> downloads() {
    std::vector<std::string> ranges;
    for (const FakeHub::Request& request : hub.take_requests()) {
      if (request.to_storage) ranges.push_back(request.range);
    }
    return ranges;
  }

  void leave_partial(const std::string& content) const {
    fs::create_directories(blob.parent_path());
    write_file(blob.string() + ".incomplete", content);
  }

  // A test vector of FIPS 180-2, with its published digest.
  std::string weights = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
  std::string digest = "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1";
  testing::TempFolder cache;
  fs::path model = cache / "models--acme--small";
  fs::path blob = model / "blobs" / digest;
  fs::path lock = cache / ".locks/models--acme--small" / (digest + ".lock");
  FakeHub hub;
  HubSettings settings{.endpoint = hub.endpoint(), .cache = cache.path(), .first_pause = std::chrono::milliseconds(1)};
};

TEST_CASE_METHOD(Hub, "a download fills the standard cache, and is not repeated") {
  const ModelSource source = open();
  CHECK(source.files == std::map<std::string, std::string>{{"config.json", "{}"}, {"tokenizer.json", "[1]"}});
  CHECK(source.weight_files == std::vector{model / "snapshots" / hub.script.commit / "model.safetensors"});
  CHECK(fs::read_symlink(source.weight_files.at(0)) == fs::path("../../blobs") / digest);
  CHECK(read_file(blob) == weights);
  CHECK(read_file(model / "refs/main") == hub.script.commit);
  CHECK(fs::exists(model / ".no_exist" / hub.script.commit / "generation_config.json"));

  hub.take_requests();
  CHECK(open().weight_files == source.weight_files);
  CHECK(hub.take_requests().size() == 1);
}

TEST_CASE_METHOD(Hub, "a new commit reuses the blobs that did not change") {
  REQUIRE(opened_weights() == weights);
  hub.take_requests();
  hub.script.commit = std::string(40, 'b');
  hub.script.files["config.json"] = "{ }";
  CHECK(open().files.at("config.json") == "{ }");
  CHECK(downloads().empty());
  CHECK(read_file(model / "refs/main") == hub.script.commit);
}

TEST_CASE_METHOD(Hub, "a model is opened at a branch, a ref or a commit, and pinned to the commit") {
  const std::string other(40, 'b');
  hub.script.history[other] = {{"config.json", "{ }"}, {"model.safetensors", "older"}};
  hub.script.refs = {{"v1.0", other}, {"refs/pr/3", other}};
  const std::string revision = GENERATE_COPY(std::string("v1.0"), "refs/pr/3", "refs%2Fpr%2F3", other);
  for (const bool offline : {false, true}) {
    settings.offline = offline;
    const ModelSource source = open_hub_model("acme/small@" + revision, settings, WeightAccess::download);
    CHECK(read_file(source.weight_files.at(0)) == "older");
    CHECK(pinned_name(source) == "acme/small@" + other);
  }
  CHECK_FALSE(fs::exists(model / "refs/main"));
}

TEST_CASE_METHOD(Hub, "a pinned model that is cached needs no hub") {
  const std::string pinned = pinned_name(open());
  hub.script.commit = std::string(40, 'b');
  hub.script.files["config.json"] = "{ }";
  REQUIRE(open().files.at("config.json") == "{ }");
  hub.take_requests();
  CHECK(open_hub_model(pinned, settings, WeightAccess::download).files.at("config.json") == "{}");
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(Hub, "a model's other files come along, but no code that it does not name") {
  hub.script.files["config.json"] =
      R"({"auto_map": {"AutoModel": "own.Own", "AutoTokenizer": [null, "a/b--far.Far"]}})";
  const std::map<std::string, std::string> companions{{"own.py", "from .parts import x\nfrom . import more, own\n"},
                                                      {"parts.py", "x"},
                                                      {"more.py", "y"},
                                                      {"tokenizer.model", "pieces"},
                                                      {"LICENSE.txt", "terms"},
                                                      {"additional_chat_templates/rag.jinja", "rag"}};
  hub.script.files.insert(companions.begin(), companions.end());
  hub.script.files.insert({{"train.py", "private"}, {"onnx/tokenizer.model", "?"}});
  CHECK(open().companions == companions);
  settings.offline = true;
  CHECK(open().companions == companions);
}

TEST_CASE_METHOD(Hub, "a rate limit is waited out, unless it is too long") {
  const auto [header, start] =
      GENERATE(table<std::string, std::string>({{"Retry-After", ""}, {"RateLimit", "\"api\";r=0;t="}}));
  hub.script.busy_status = 429;
  hub.script.busy_replies = 1;
  hub.script.busy_headers[header] = start + "3600";
  CHECK_THROWS_MATCHES(open(), InputError, says("limits the rate of requests (HTTP 429); run again in 3600 s"));
  hub.script.busy_replies = 1;
  hub.script.busy_headers[header] = start + "1";
  const auto before = std::chrono::steady_clock::now();
  CHECK(opened_weights() == weights);
  CHECK(std::chrono::steady_clock::now() - before >= std::chrono::seconds(1));
}

TEST_CASE_METHOD(Hub, "the cache can do without links") {
  settings.symlinks = false;
  CHECK(opened_weights() == weights);
  CHECK_FALSE(fs::is_symlink(open().weight_files.at(0)));
}

TEST_CASE_METHOD(Hub, "a deleted blob is fetched again") {
  REQUIRE(opened_weights() == weights);
  fs::remove(blob);
  CHECK(opened_weights() == weights);
}

TEST_CASE_METHOD(Hub, "weights can be left on the hub") {
  CHECK(open(WeightAccess::if_present).weight_files.empty());
  CHECK(downloads().empty());
  REQUIRE(opened_weights() == weights);
  CHECK(open(WeightAccess::if_present).weight_files.size() == 1);

  SECTION("and a look at a newer commit leaves the cached copy usable") {
    hub.script.commit = std::string(40, 'b');
    CHECK(open(WeightAccess::if_present).weight_files.empty());
    settings.offline = true;
    CHECK(opened_weights() == weights);
  }
}

TEST_CASE_METHOD(Hub, "shards are downloaded as the index lists them") {
  hub.script.files.erase("model.safetensors");
  hub.script.files.insert({{"model.safetensors.index.json",
                            R"({"weight_map": {"a": "2.safetensors", "b": "1.safetensors", "c": "2.safetensors"}})"},
                           {"1.safetensors", "one"},
                           {"2.safetensors", "two"}});
  const ModelSource source = open();
  REQUIRE(source.weight_files.size() == 2);
  CHECK(read_file(source.weight_files[0]) == "one");
  CHECK(read_file(source.weight_files[1]) == "two");
}

TEST_CASE_METHOD(Hub, "the token goes to the hub and not to its storage") {
  settings.token = "hf_test";
  REQUIRE(opened_weights() == weights);
  const std::vector<FakeHub::Request> requests = hub.take_requests();
  CHECK(std::ranges::count(requests, true, &FakeHub::Request::to_storage) == 1);
  for (const auto& request : requests) CHECK(request.authorization == (request.to_storage ? "" : "Bearer hf_test"));
}

TEST_CASE_METHOD(Hub, "a download that keeps breaking resumes for as long as it advances") {
  settings.attempts = 2;
  hub.script.cut_after = 12;
  CHECK(opened_weights() == weights);
  CHECK(downloads() == std::vector<std::string>{"", "bytes=12-", "bytes=24-", "bytes=36-", "bytes=48-"});
}

TEST_CASE_METHOD(Hub, "the next run resumes a failed download") {
  hub.script.cut_after = 30;
  hub.script.downloads_left = 1;
  CHECK_THROWS_MATCHES(open(), InputError, says("HTTP 503"));
  CHECK(std::ssize(downloads()) == 1 + settings.attempts);
  hub.script.downloads_left = -1;
  CHECK(opened_weights() == weights);
  CHECK(downloads() == std::vector<std::string>{"bytes=30-"});
}

TEST_CASE_METHOD(Hub, "whatever an earlier run left, the file ends up right") {
  hub.script.ignores_ranges = GENERATE(false, true);
  leave_partial(GENERATE_REF(weights.substr(0, 9), weights, weights + "more", std::string("damaged")));
  CHECK(opened_weights() == weights);
}

TEST_CASE_METHOD(Hub, "a server that ignores ranges and keeps breaking is given up") {
  hub.script.ignores_ranges = true;
  hub.script.cut_after = 12;
  CHECK_THROWS_MATCHES(open(), InputError, says("cannot reach"));
}

TEST_CASE_METHOD(Hub, "a corrupted download never enters the cache") {
  hub.script.corrupts = true;
  CHECK_THROWS_MATCHES(open(), InputError, says("SHA-256"));
  CHECK_FALSE(fs::exists(blob));
  CHECK_FALSE(fs::exists(blob.string() + ".incomplete"));
}

TEST_CASE_METHOD(Hub, "a busy hub and a stalled download are tried again") {
  settings.download_timeout = std::chrono::seconds(1);
  hub.script.busy_replies = 2;
  hub.script.stalls = 1;
  CHECK(opened_weights() == weights);
  CHECK(downloads().size() >= 2);
}

TEST_CASE_METHOD(Hub, "an interrupt ends a stalled download or a wait for its lock") {
  settings.download_timeout = std::chrono::seconds(300);
  hub.script.stalls = 1;
  std::optional<FileLock> other;
  if (GENERATE(false, true)) other.emplace(lock);

  const std::stop_source stop;
  auto opening = std::async(std::launch::async, [&] {
    const InterruptScope scope(stop.get_token());
    return open();
  });
  CHECK(opening.wait_for(std::chrono::milliseconds(300)) == std::future_status::timeout);
  stop.request_stop();
  CHECK_THROWS_AS(opening.get(), Interrupted);
}

TEST_CASE_METHOD(Hub, "runs that start together download once") {
  auto other = std::async(std::launch::async, [&] { return opened_weights(); });
  CHECK(opened_weights() == weights);
  CHECK(other.get() == weights);
  CHECK(downloads().size() == 1);
}

TEST_CASE_METHOD(Hub, "without the hub, the cache is used or the error points to the tiny config") {
  const bool cached = GENERATE(false, true);
  CHECK(open(cached ? WeightAccess::download : WeightAccess::if_present).files.contains("config.json"));
  hub.take_requests();
  settings.offline = GENERATE(false, true);
  if (!settings.offline) hub.stop();

  if (cached) {
    CHECK(opened_weights() == weights);
  } else {
    CHECK_THROWS_MATCHES(open(), InputError, says("configs/tiny.yaml"));
  }
  CHECK(hub.take_requests().empty());
}

TEST_CASE_METHOD(Hub, "a refusal names its cause") {
  SECTION("gated") {
    hub.script.status = GENERATE(401, 403);
    hub.script.error_code = "GatedRepo";
    CHECK_THROWS_MATCHES(open(), InputError, says("accept its terms at " + hub.endpoint() + "/acme/small and set HF_"));
    CHECK(hub.take_requests().size() == 1);
  }
  SECTION("missing") {
    hub.script.status = GENERATE(401, 404);
    CHECK_THROWS_MATCHES(open(), InputError, says("check the spelling"));
  }
  SECTION("an unknown revision") {
    CHECK_THROWS_MATCHES(open_hub_model("acme/small@v9", settings, WeightAccess::download), InputError,
                         says("has no branch, tag or commit 'v9'"));
  }
  SECTION("not a transformers model") {
    hub.script.files.erase("config.json");
    CHECK_THROWS_MATCHES(open(), InputError, says("no config.json"));
  }
  SECTION("pickled weights") {
    hub.script.files = {{"config.json", "{}"}, {"pytorch_model.bin", "pickle"}};
    CHECK_THROWS_MATCHES(open(WeightAccess::if_present), InputError, says("save_pretrained"));
  }
  SECTION("a cache that cannot be written") {
    write_file(cache / ".locks", "not a folder");
    CHECK_THROWS_MATCHES(open(), InputError, says("HF_HOME"));
  }
}

TEST_CASE_METHOD(Hub, "a commit or ETag cannot name a place outside the cache") {
  (GENERATE(false, true) ? hub.script.commit : hub.script.etag) = "../../outside";
  CHECK_THROWS_MATCHES(open(), InputError, says("no usable commit"));
  CHECK(fs::is_empty(cache.path()));
}

}  // namespace
}  // namespace troupe
