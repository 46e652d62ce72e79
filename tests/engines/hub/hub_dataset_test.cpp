#include "engines/hub/hub_dataset.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "engines/support/files.h"
#include "tests/engines/hub/fake_hub.h"
#include "tests/helpers/temp_folder.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

struct HubDataset {
  HubDataset() {
    hub.script.files = {
        {"README.md", "?"}, {"data/train-1.csv", "b"}, {"data/train-0.csv", "a"}, {"test set.csv", "c"}};
  }

  [[nodiscard]] std::string contents(const std::string& rest) const {
    std::string text;
    for (const auto& [address, path] : fetch_hub_dataset("hf://datasets/acme/small" + rest, settings))
      text += read_file(path);
    return text;
  }

  testing::FakeHub hub;
  testing::TempFolder folder;
  HubSettings settings{.endpoint = hub.endpoint(), .cache = folder / "cache", .attempts = 1};
};

TEST_CASE_METHOD(HubDataset, "a dataset's files are fetched by name or pattern, once") {
  CHECK(contents("/data/train-*") == "ab");
  hub.script.refs["v1"] = hub.script.commit;
  CHECK(contents("@v1/test set.csv") == "c");
  CHECK(read_file(settings.cache / "datasets--acme--small/snapshots" / hub.script.commit / "data/train-1.csv") == "b");
  hub.take_requests();
  CHECK(contents("/data/train-*") == "ab");
  CHECK(hub.take_requests().empty());
  CHECK_THROWS_WITH(contents(""), ContainsSubstring("data/train-0.csv, data/train-1.csv, test set.csv"));
  CHECK_THROWS_WITH(contents("@../a"), ContainsSubstring("write hf://datasets/OWNER/NAME/FILE"));
}

TEST_CASE_METHOD(HubDataset, "two stars in a dataset's pattern cross any number of folders") {
  hub.script.files = {
      {".gitattributes", "?"}, {"a.csv", "a"}, {"b/b.csv", "b"}, {"b/c/c.csv", "c"}, {"b/c/d.txt", "d"}};
  CHECK(contents("/**/*.csv") == "abc");
  CHECK(contents("/**.csv") == "abc");
  CHECK(contents("/b/**/*.csv") == "bc");
  CHECK(contents("/b/**") == "bcd");
  CHECK(contents("/**") == "abcd");
  CHECK(contents("/*/*.csv") == "b");
}

TEST_CASE_METHOD(HubDataset, "a dataset's revision may be a conversion or a pull request") {
  const std::string other(40, 'b');
  hub.script.history[other] = {{"train/0.csv", "other"}};
  hub.script.refs = {{"refs/convert/parquet", other}, {"refs/pr/3", other}, {"fix/typos", other}};
  for (const bool offline : {false, true}) {
    settings.offline = offline;
    for (const std::string revision :
         {"refs/convert/parquet", "refs%2Fconvert%2Fparquet", "refs/pr/3", "fix%2Ftypos"}) {
      CHECK(contents("@" + revision + "/train/*") == "other");
    }
  }
  settings.offline = false;
  CHECK_THROWS_WITH(contents("@refs/pr/4/train/*"), ContainsSubstring("has no branch, tag or commit 'refs/pr/4'"));
}

TEST_CASE_METHOD(HubDataset, "a pinned address keeps its files after main has moved") {
  const std::string first = hub.script.commit;
  CHECK(pinned_dataset("hf://datasets/acme/small/data/*", settings) == "hf://datasets/acme/small@" + first + "/data/*");
  CHECK(pinned_dataset("rows@2.csv", settings) == "rows@2.csv");
  hub.script.commit = std::string(40, 'b');
  hub.script.files = {{"data/train-0.csv", "new"}};
  CHECK(contents("/data/*") == "new");
  hub.stop();
  CHECK(contents("@" + first + "/data/*") == "ab");
}

TEST_CASE_METHOD(HubDataset, "without the hub, only a complete cached copy is used") {
  CHECK(contents("/data/train-0.csv") == "a");
  hub.script.status = 503;
  CHECK(contents("/data/train-0.csv") == "a");
  CHECK_THROWS_WITH(contents("/data/train-*"), ContainsSubstring("cannot reach"));
  settings.offline = true;
  CHECK(contents("/data/train-0.csv") == "a");
  CHECK_THROWS_WITH(contents("/data/train-*"), ContainsSubstring("HF_HUB_OFFLINE"));
}

}  // namespace
}  // namespace troupe
