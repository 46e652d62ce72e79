#include "engines/hub/model_source.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdlib>
#include <optional>

#include "engines/hub/adapter_source.h"
#include "engines/hub/certificates.h"
#include "engines/hub/hub_model.h"
#include "engines/support/files.h"
#include "tests/engines/hub/fake_hub.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Hides the developer's own hub settings, and puts them back.
class CleanEnvironment {
 public:
  CleanEnvironment() {
    for (const char* name :
         {"HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH",
          "HUGGING_FACE_HUB_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_ETAG_TIMEOUT",
          "HF_HUB_DOWNLOAD_TIMEOUT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_SYMLINKS"}) {
      const char* value = std::getenv(name);
      saved_[name] = value == nullptr ? std::nullopt : std::optional<std::string>(value);
      ::unsetenv(name);
    }
    set("HOME", home.path());
  }
  ~CleanEnvironment() {
    for (const auto& [name, value] : saved_)
      value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
  }

  static void set(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

  testing::TempFolder home;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_CASE_METHOD(CleanEnvironment, "the cache is where huggingface_hub puts it") {
  CHECK(hub_settings_from_environment().cache == home / ".cache/huggingface/hub");
  set("XDG_CACHE_HOME", home / "xdg");
  CHECK(hub_settings_from_environment().cache == home / "xdg/huggingface/hub");
  set("HF_HOME", "~/hf");
  CHECK(hub_settings_from_environment().cache == home / "hf/hub");
  set("HF_HUB_CACHE", home / "models");
  CHECK(hub_settings_from_environment().cache == home / "models");
  set("HF_HUB_CACHE", GENERATE("$HOME/a$/${HF_TOKEN}", "${HOME}/a$/${HF_TOKEN}"));
  CHECK(hub_settings_from_environment().cache == home / "a$/${HF_TOKEN}");
}

TEST_CASE_METHOD(CleanEnvironment, "HF_TOKEN takes precedence over the token file") {
  set("HF_HOME", home.path());
  CHECK(hub_settings_from_environment().token.empty());
  write_file(home / "token", "from_file\r\n");
  CHECK(hub_settings_from_environment().token == "from_file");
  set("HF_TOKEN", "from_variable");
  CHECK(hub_settings_from_environment().token == "from_variable");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  CHECK(hub_settings_from_environment().token.empty());
}

TEST_CASE_METHOD(CleanEnvironment, "certificates and timeouts come from the usual variables") {
  set(GENERATE("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), "company.pem");
  set("HF_HUB_DOWNLOAD_TIMEOUT", "120");
  CHECK(certificate_bundle() == "company.pem");
  CHECK(hub_settings_from_environment().download_timeout.count() == 120);
  set("HF_HUB_ETAG_TIMEOUT", "soon");
  CHECK_THROWS_WITH(hub_settings_from_environment(), ContainsSubstring("HF_HUB_ETAG_TIMEOUT"));
}

TEST_CASE_METHOD(CleanEnvironment, "a hub name follows HF_ENDPOINT and HF_HUB_OFFLINE") {
  testing::FakeHub hub;
  hub.script.files = {{"config.json", "{}"}, {"model.safetensors", "weights"}};
  set("HF_ENDPOINT", hub.endpoint() + "/");
  set("HF_HUB_OFFLINE", GENERATE("1", "TRUE"));
  CHECK_THROWS_WITH(open_model("acme/small"), ContainsSubstring("HF_HUB_OFFLINE"));
  CHECK(hub.take_requests().empty());
  set("HF_HUB_OFFLINE", "0");
  CHECK(read_file(open_model("acme/small").weight_files.at(0)) == "weights");
}

TEST_CASE("a folder gives its small files and its weights") {
  const testing::TempFolder folder;
  write_file(folder / "chat_template.jinja", "template");
  write_file(folder / "README.md", "not needed");
  CHECK(open_model(folder.path(), WeightAccess::none).files.size() == 1);
  CHECK_THROWS_WITH(open_model(folder.path()), ContainsSubstring("no config.json"));

  write_file(folder / "config.json", "{}");
  CHECK_THROWS_WITH(open_model(folder.path(), WeightAccess::if_present), ContainsSubstring("model.safetensors"));
  write_file(folder / "model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_THROWS_WITH(open_model(folder.path()), ContainsSubstring("git lfs pull"));

  write_file(folder / "model.safetensors", "weights");
  const ModelSource source = open_model(folder.path());
  CHECK(source.files.at("chat_template.jinja") == "template");
  CHECK(source.weight_files == std::vector{folder / "model.safetensors"});
  CHECK_FALSE(source.random_weights);
  CHECK_THROWS_WITH(open_model(folder / "config.json"), ContainsSubstring("is a file"));
  CHECK_THROWS_WITH(open_model(folder / "absent"), ContainsSubstring("no such folder"));
}

TEST_CASE("an adapter's folder is joined to its base") {
  const testing::TempFolder base;
  const testing::TempFolder adapter;
  for (const char* file : {"config.json", "model.safetensors", "tokenizer.json", "chat_template.jinja"}) {
    write_file(base / file, "base");
  }
  const auto name_base = [&](const std::filesystem::path& path) {
    write_file(adapter / "adapter_config.json", R"({"base_model_name_or_path": ")" + path.string() + "\"}");
  };
  name_base(base.path());
  CHECK_THROWS_WITH(open_model(adapter.path()), ContainsSubstring("no adapter_model.safetensors"));
  write_file(adapter / "adapter_model.safetensors", "adapter");
  ModelSource source = open_model(adapter.path());
  CHECK(source.weight_files == std::vector{base / "model.safetensors", adapter / "adapter_model.safetensors"});
  CHECK(source.files.at("chat_template.jinja") == "base");

  write_file(adapter / "tokenizer.json", "own");
  source = open_model(adapter.path());
  CHECK(source.files.at("tokenizer.json") == "own");
  CHECK(source.files.at("config.json") == "base");
  CHECK_FALSE(source.files.contains("chat_template.jinja"));

  name_base(adapter.path());
  CHECK_THROWS_WITH(open_model(adapter.path()), ContainsSubstring("is an adapter too"));
  name_base(base / "moved");
  CHECK_THROWS_WITH(open_model(adapter.path()),
                    ContainsSubstring("base_model_name_or_path") && ContainsSubstring("no such folder"));
  write_file(base / "adapter_config.json", "{}");
  CHECK_THROWS_WITH(open_model(base.path()), ContainsSubstring("both a whole model and an adapter"));
}

TEST_CASE_METHOD(CleanEnvironment, "an adapter comes from the hub, and then from the cache") {
  testing::FakeHub hub;
  hub.script.files = {{"adapter_config.json", R"({"base_model_name_or_path": "builtin:tiny"})"},
                      {"adapter_model.safetensors", "adapter"}};
  set("HF_ENDPOINT", hub.endpoint());
  for (const char* offline : {"0", "1"}) {
    set("HF_HUB_OFFLINE", offline);
    const ModelSource source = open_model("acme/small");
    CHECK(read_file(source.weight_files.at(0)) == "adapter");
    CHECK(source.files.contains("config.json"));
  }
}

TEST_CASE_METHOD(CleanEnvironment,
                 "an adapter's base is opened at its revision, or at the commit that a run recorded") {
  testing::FakeHub hub;
  const std::string older(40, 'b');
  hub.script.files = {{"config.json", "new"}, {"model.safetensors", "new"}};
  hub.script.history[older] = {{"config.json", "old"}, {"model.safetensors", "old"}};
  hub.script.refs["v1"] = older;
  set("HF_ENDPOINT", hub.endpoint());
  const auto [keys, recorded] = GENERATE_COPY(table<std::string, std::string>(
      {{R"("acme/small", "revision": "v1")", ""}, {R"("acme/small@v1")", ""}, {R"("acme/small")", older}}));
  write_file(home / "adapter_config.json", R"({"base_model_name_or_path": )" + keys + "}");
  write_file(home / "adapter_model.safetensors", "adapter");
  const ModelSource source = open_model(home.path(), WeightAccess::download, recorded);
  CHECK(source.files.at("config.json") == "old");
  CHECK(base_name(source) == "acme/small");
  CHECK(base_revision(source) == older);
}

TEST_CASE("the weights that a config names are read, and a saved copy forgets the name") {
  const testing::TempFolder folder;
  for (const char* file : {"model.safetensors", "other.safetensors"}) write_file(folder / file, "weights");
  write_file(folder / "other.safetensors.index.json", R"({"weight_map": {"a": "other.safetensors"}})");
  const auto open_named = [&](const std::string& file) {
    write_file(folder / "config.json", R"({"transformers_weights": ")" + file + "\"}");
    return open_model(folder.path());
  };
  const ModelSource source = open_named(GENERATE("other.safetensors", "other.safetensors.index.json"));
  CHECK(source.weight_files == std::vector{folder / "other.safetensors"});
  CHECK(files_to_save(source).at("config.json") == "{}\n");
  CHECK_THROWS_WITH(open_named("../other.safetensors"), ContainsSubstring("transformers_weights"));
}

TEST_CASE("a bad shard index is named") {
  const auto [index, complaint] = GENERATE(table<std::string, std::string>({
      {R"({"weight_map": {"a": "../outside.safetensors"}})", "beside it"},
      {R"({"weight_map": {"a": "/outside.safetensors"}})", "beside it"},
      {R"({"weight_map": {"a": 3}})", "beside it"},
      {R"({"weight_map": {"a": "gone.safetensors"}})", "gone.safetensors, which is missing"},
      {R"({"weight_map": {}})", "weight_map"},
      {R"({"weight_m)", "weight_map"},
  }));
  const testing::TempFolder folder;
  write_file(folder / "config.json", "{}");
  write_file(folder / "model.safetensors.index.json", index);
  CHECK_THROWS_WITH(open_model(folder.path()), ContainsSubstring(complaint));
}

TEST_CASE("only OWNER/NAME and NAME, with a revision or without, are hub names") {
  for (const char* name : {"gpt2", "Qwen/Qwen2.5-0.5B", "a/b@v1.0", "a@refs/pr/1"}) CHECK(is_hub_name(name));
  for (const char* name : {"", "a/", "/a", "./a", "a/..", "a/b/c", "a b", "a?b", "a@", "a@%2E%2E", "a@b//c"})
    CHECK_FALSE(is_hub_name(name));
}

TEST_CASE("the tiny model needs no files") {
  const ModelSource source = open_model("builtin:tiny");
  CHECK((source.random_weights && source.weight_files.empty()));
  CHECK((source.files.contains("config.json") && source.files.contains("tokenizer.json")));
  CHECK_THROWS_WITH(open_model("builtin:huge"), ContainsSubstring("builtin:tiny"));
}

}  // namespace
}  // namespace troupe
