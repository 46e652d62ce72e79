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
  CHECK(contents("@v1/test set.csv") == "c");
  CHECK(read_file(settings.cache / "datasets--acme--small/snapshots" / hub.script.commit / "data/train-1.csv") == "b");
  hub.take_requests();
  CHECK(contents("/data/train-*") == "ab");
  CHECK(hub.take_requests().empty());
  CHECK_THROWS_WITH(contents(""), ContainsSubstring("data/train-0.csv, data/train-1.csv, test set.csv"));
  CHECK_THROWS_WITH(contents("@../a"), ContainsSubstring("write hf://datasets/OWNER/NAME/FILE"));
}

TEST_CASE_METHOD(HubDataset, "without the hub, only a whole copy serves") {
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
