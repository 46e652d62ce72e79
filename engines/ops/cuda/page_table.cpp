#include "engines/ops/cuda/page_table.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace troupe::cuda {
namespace {

using Item = PageTable::Item;

/// Keys are cut so as to give about this many items: one for each multiprocessor of a large GPU.
constexpr Index wanted_items = 128;
constexpr Index shortest_piece = 256;

/// In the buffer, each call has an array for each of these, then one of zeros and one that counts.
constexpr std::array item_fields{&Item::first_row, &Item::rows, &Item::first_page,
                                 &Item::first_key, &Item::keys, &Item::first_part};
constexpr Index call_arrays = item_fields.size() + 2;
/// Arrays have a spare entry, or two where there is no item: PagedArgs says for what.
constexpr Index array_size(Index items) {
  return items + 2;
}

/// An item for each whole run of keys, with all the rows that read it.
std::vector<Item> list_runs(std::span<const CachedSegment> segments, PageTable& table) {
  std::vector<Item> runs;
  const auto add = [&](const CachedSegment& segment, const PageRun& run, Index first_key) {
    runs.push_back({.first_row = segment.first_row,
                    .rows = segment.rows,
                    .first_page = std::ssize(table.pages),
                    .first_key = first_key,
                    .keys = run.tokens});
    const std::span<const Page> used = run.pages.first(ceil_div(run.tokens, page_tokens));
    table.pages.insert(table.pages.end(), used.begin(), used.end());
  };
  PageRun last_prefix;
  std::size_t shared = 0;
  for (const CachedSegment& segment : segments) {
    const PageRun& prefix = segment.prefix;
    if (prefix.tokens > 0 && prefix.tokens == last_prefix.tokens && prefix.pages.data() == last_prefix.pages.data()) {
      runs[shared].rows += segment.rows;
    } else if (prefix.tokens > 0) {
      shared = runs.size();
      add(segment, prefix, 0);
    }
    last_prefix = prefix;
    add(segment, segment.own, prefix.tokens);
    for (Index token = segment.own.tokens - segment.rows; token < segment.own.tokens; ++token) {
      table.slots.push_back(
          static_cast<std::int32_t>(segment.own.pages[token / page_tokens] * page_tokens + token % page_tokens));
      table.positions.push_back(static_cast<std::int32_t>(prefix.tokens + token));
    }
  }
  return runs;
}

/// `from` must begin a page.
Item some_keys(Item item, Index from, Index to) {
  item.first_page += from / page_tokens;
  item.first_key += from;
  item.keys = std::min(to, item.keys) - from;
  return item;
}

/// Cuts the runs' rows into tiles, each with only the keys that one of its rows sees.
std::vector<Item> list_tiles(const std::vector<Item>& runs, const KvSpec& layer,
                             std::span<const std::int32_t> positions) {
  const Index most_rows = wide_tile / layer.shape.queries_per_key();
  std::vector<Item> tiles;
  for (const Item& run : runs) {
    for (Index first = 0; first < run.rows; first += most_rows) {
      Item tile = run;
      tile.first_row += first;
      tile.rows = std::min(most_rows, run.rows - first);
      const auto [earliest, latest] = std::ranges::minmax(positions.subspan(tile.first_row, tile.rows));
      const Index unseen = std::max<Index>(layer.first_visible(earliest) - run.first_key, 0);
      if (unseen >= run.keys) continue;
      tiles.push_back(some_keys(tile, unseen - unseen % page_tokens, latest + 1 - run.first_key));
    }
  }
  return tiles;
}

}  // namespace

PageTable::PageTable(std::span<const CachedSegment> segments, const KvSpec& layer) {
  const std::vector<Item> runs = list_runs(segments, *this);
  const std::vector<Item> tiles = list_tiles(runs, layer, positions);
  Index all_keys = 0;
  for (const Item& tile : tiles) all_keys += tile.keys;
  const Index piece = std::max(shortest_piece, ceil_div(all_keys, wanted_items * page_tokens) * page_tokens);

  std::vector<std::pair<Index, Index>> row_parts;
  for (const Item& tile : tiles) {
    for (Index from = 0; from < tile.keys; from += piece) {
      Item item = some_keys(tile, from, from + piece);
      item.first_part = parts;
      items.at(item.rows * layer.shape.queries_per_key() <= narrow_tile ? 0 : 1).push_back(item);
      for (Index row = item.first_row; row < item.first_row + item.rows; ++row, ++parts) {
        const bool sees_any =
            item.first_key <= positions[row] && layer.first_visible(positions[row]) < item.first_key + item.keys;
        if (sees_any) row_parts.emplace_back(row, parts);
      }
    }
  }
  std::ranges::sort(row_parts);
  part_starts.resize(positions.size() + 1);
  for (const auto& [row, part] : row_parts) {
    ++part_starts[row + 1];
    part_ids.push_back(static_cast<std::int32_t>(part));
  }
  std::partial_sum(part_starts.begin(), part_starts.end(), part_starts.begin());
}

TableLayout::TableLayout(const PageTable& table)
    : rows_(std::ssize(table.slots)),
      items_{std::ssize(table.items[0]), std::ssize(table.items[1])},
      parts_(table.parts) {}

// Each row is in two tiles at most, its prompt's and its own, and cutting keys adds `wanted_items` at most.
TableLayout::TableLayout(Index rows, const KvSpec& layer)
    : rows_(rows), parts_(2 * rows + wanted_items * std::min(rows, wide_tile / layer.shape.queries_per_key())) {
  const Index narrow_rows = narrow_tile / layer.shape.queries_per_key();
  if (narrow_rows > 0) items_[0] = 2 * rows + wanted_items;
  if (rows > narrow_rows) items_[1] = (narrow_rows > 0 ? rows / (narrow_rows + 1) : 2 * rows) + wanted_items;
}

Index TableLayout::call_start(std::size_t call) const {
  Index start = 3 * rows_ + 1 + parts_;
  for (const Index items : std::span(items_).first(call)) start += call_arrays * array_size(items);
  return start;
}

std::vector<std::int32_t> TableLayout::words(const PageTable& table) const {
  if (std::ssize(table.slots) > rows_ || table.parts > parts_ || std::ssize(table.items[0]) > items_[0] ||
      std::ssize(table.items[1]) > items_[1]) {
    throw std::logic_error("a page table does not fit its layout");
  }
  std::vector<std::int32_t> all;
  const auto append = [&all](const std::vector<std::int32_t>& values, Index size, Index padding) {
    all.insert(all.end(), values.begin(), values.end());
    all.insert(all.end(), size - std::ssize(values), static_cast<std::int32_t>(padding));
  };
  append(table.slots, rows_, -1);
  append(table.positions, rows_, 0);
  append(table.part_starts, rows_ + 1, table.part_starts.back());
  append(table.part_ids, parts_, 0);
  for (std::size_t call = 0; call < items_.size(); ++call) {
    const Index size = array_size(items_.at(call));
    for (const auto field : item_fields) {
      for (const Item& item : table.items.at(call)) all.push_back(static_cast<std::int32_t>(item.*field));
      append({}, size - std::ssize(table.items.at(call)), field == &Item::first_page ? std::ssize(table.pages) : 0);
    }
    append({}, size, 0);
    for (std::int32_t count = 0; count < size; ++count) all.push_back(count);
  }
  append(table.pages, std::ssize(table.pages), 0);
  return all;
}

void TableLayout::point(const std::int32_t* words, std::size_t call, PagedArgs& args) const {
  args.tile = call == 0 ? narrow_tile : wide_tile;
  args.items = static_cast<int>(items_.at(call));
  args.positions = words + rows_;
  args.pages = words + words_before_pages();
  const std::int32_t* next = words + call_start(call);
  for (const std::int32_t** array : {&args.first_rows, &args.row_counts, &args.first_pages, &args.first_keys,
                                     &args.key_counts, &args.first_parts, &args.zeros, &args.counting}) {
    *array = next;
    next += array_size(args.items);
  }
}

}  // namespace troupe::cuda
