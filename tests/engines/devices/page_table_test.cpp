#include "engines/ops/cuda/page_table.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <deque>
#include <random>

namespace troupe {
namespace {

/// Groups of responses behind prompts, on pages in no order.
struct RandomPass {
  RandomPass(std::mt19937& random, bool decodes) {
    const auto up_to = [&](Index most) { return static_cast<Index>(random() % most) + 1; };
    const Index longest = up_to(2) == 1 ? 40 : 900;
    const auto run_of = [&](Index tokens) {
      std::vector<Page>& own = pages.emplace_back(ceil_div(tokens, page_tokens));
      for (Page& page : own) page = static_cast<Page>(next_page++ * 7919 % 100'003);
      return PageRun{.pages = own, .tokens = tokens};
    };
    for (Index group = up_to(4); group > 0; --group) {
      const PageRun prompt = up_to(5) == 1 ? PageRun{} : run_of(up_to(longest));
      for (Index response = up_to(12); response > 0; --response) {
        const PageRun own = run_of(up_to(longest));
        segments.push_back({.first_row = rows,
                            .rows = decodes ? 1 : up_to(std::min<Index>(own.tokens, 5)),
                            .prefix = prompt,
                            .own = own});
        rows += segments.back().rows;
      }
    }
  }

  std::deque<std::vector<Page>> pages;
  Index next_page = 0;
  std::vector<CachedSegment> segments;
  Index rows = 0;
};

Index slot_of(const CachedSegment& segment, Index position) {
  const bool in_prefix = position < segment.prefix.tokens;
  const Index token = in_prefix ? position : position - segment.prefix.tokens;
  return (in_prefix ? segment.prefix : segment.own).pages[token / page_tokens] * page_tokens + token % page_tokens;
}

/// The slots that each row's merged parts read, found from the words alone, as the kernels find them.
std::vector<std::vector<Index>> slots_read(const cuda::TableLayout& layout, const std::vector<std::int32_t>& words,
                                           Index rows, const KvSpec& layer) {
  std::vector<std::vector<Index>> of_part(layout.parts());
  for (const std::size_t call : {0, 1}) {
    cuda::PagedArgs args{};
    layout.point(words.data(), call, args);
    for (Index item = 0; item < args.items; ++item) {
      REQUIRE(args.row_counts[item] * layer.shape.queries_per_key() <= args.tile);
      for (Index offset = 0; offset < args.row_counts[item]; ++offset) {
        const Index position = args.positions[args.first_rows[item] + offset];
        for (Index key = 0; key < args.key_counts[item]; ++key) {
          if (args.first_keys[item] + key > position || args.first_keys[item] + key < layer.first_visible(position))
            continue;
          of_part.at(args.first_parts[item] + offset)
              .push_back(args.pages[args.first_pages[item] + key / page_tokens] * page_tokens + key % page_tokens);
        }
      }
    }
  }
  std::vector<std::vector<Index>> of_row(rows);
  for (Index row = 0; row < rows; ++row) {
    for (Index at = layout.part_starts(words.data())[row]; at < layout.part_starts(words.data())[row + 1]; ++at) {
      const std::vector<Index>& part = of_part.at(layout.part_ids(words.data())[at]);
      REQUIRE_FALSE(part.empty());
      of_row[row].insert(of_row[row].end(), part.begin(), part.end());
    }
  }
  return of_row;
}

TEST_CASE("A page table gives each row every key that it sees, once") {
  const bool decodes = GENERATE(false, true);
  const KvSpec layer{.shape = {.heads = GENERATE(1, 6, 16, 33), .kv_heads = 1}, .window = GENERATE(0, 27, 600)};
  std::mt19937 random(layer.shape.heads + layer.window);
  for (int trial = 0; trial < 8; ++trial) {
    CAPTURE(decodes, layer.shape.heads, layer.window, trial);
    const RandomPass pass(random, decodes);
    const Index padded = pass.rows + (decodes ? trial % 3 : 0);
    const cuda::PageTable table(pass.segments, layer);
    const cuda::TableLayout layout = decodes ? cuda::TableLayout(padded, layer) : cuda::TableLayout(table);
    const std::vector<std::int32_t> words = layout.words(table);
    const auto read = slots_read(layout, words, padded, layer);
    for (const CachedSegment& segment : pass.segments) {
      for (Index offset = 0; offset < segment.rows; ++offset) {
        const Index position = segment.prefix.tokens + segment.own.tokens - segment.rows + offset;
        std::vector<Index> expected;
        for (Index key = layer.first_visible(position); key <= position; ++key)
          expected.push_back(slot_of(segment, key));
        REQUIRE(read[segment.first_row + offset] == expected);
        REQUIRE(cuda::TableLayout::slots(words.data())[segment.first_row + offset] == expected.back());
      }
    }
    for (Index row = pass.rows; row < padded; ++row)
      REQUIRE((read[row].empty() && cuda::TableLayout::slots(words.data())[row] < 0));
  }
}

TEST_CASE("A group reads its prompt once, and a lone long sequence is cut to fill the GPU") {
  const std::vector<Page> pages(2000);
  const KvSpec layer{.shape = {.heads = 12, .kv_heads = 2}};
  const auto keys_read = [](const cuda::PageTable& table) {
    Index keys = 0;
    for (const auto& items : table.items) {
      for (const cuda::PageTable::Item& item : items) keys += item.keys;
    }
    return keys;
  };
  std::vector<CachedSegment> group;
  while (group.size() < 8)
    group.push_back({.first_row = std::ssize(group), .rows = 1, .prefix = {pages, 250}, .own = {pages, 100}});
  CHECK(keys_read(cuda::PageTable(group, layer)) == 250 + 8 * 100);

  const cuda::PageTable alone(std::vector<CachedSegment>{{.rows = 1, .own = {pages, 32'000}}}, layer);
  CHECK(keys_read(alone) == 32'000);
  CHECK(alone.items[0].size() > 100);
}

}  // namespace
}  // namespace troupe
