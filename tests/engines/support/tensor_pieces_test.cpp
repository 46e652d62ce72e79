#include "engines/support/tensor_pieces.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "messages/stored_tensors.h"

namespace troupe {
namespace {

using Catch::Matchers::ContainsSubstring;

const TensorPiece left{.tensor = "w", .order = 0, .shape = {2, 3}, .rows = {0, 2}, .columns = {0, 1}};
const TensorPiece right{.tensor = "w", .order = 0, .shape = {2, 3}, .rows = {0, 2}, .columns = {1, 2}};
const TensorPiece bias{.tensor = "b", .order = 1, .shape = {2}, .rows = {0, 2}, .columns = {0, 1}};

std::shared_ptr<const NamedTensors> shard_with(std::map<std::string, TensorData> tensors) {
  return std::make_shared<StoredTensors>(std::move(tensors));
}

TEST_CASE("pieces join into whole tensors, in the model's order") {
  const JoinedTensors joined({shard_with({{left.name(), {{2, 1}, {1, 4}}}, {bias.name(), {{2}, {7, 8}}}}),
                              shard_with({{right.name(), {{2, 2}, {2, 3, 5, 6}}}})});
  CHECK(joined.names() == std::vector<std::string>{"w", "b"});
  CHECK(joined.read("w").values == std::vector<float>{1, 2, 3, 4, 5, 6});
  CHECK(joined.read("b").shape == std::vector<std::int64_t>{2});
}

TEST_CASE("pieces that are missing, short or outside their tensor are refused") {
  const auto first = shard_with({{left.name(), {{2, 1}, {1, 4}}}});
  CHECK_THROWS_WITH(JoinedTensors({first}).read("w"), ContainsSubstring("do not make up"));
  CHECK_THROWS_WITH(JoinedTensors({first, shard_with({{right.name(), {{1}, {2}}}})}).read("w"),
                    ContainsSubstring("do not make up"));
  TensorPiece outside = right;
  outside.columns.first = 2;
  CHECK(TensorPiece::named(right.name()) == right);
  CHECK(!TensorPiece::named(outside.name()));
  CHECK(!TensorPiece::named("model.norm.weight"));
}

}  // namespace
}  // namespace troupe
