#include "pipelines/serve/sample_records.h"

#include <utility>

#include "pipelines/serve/results.h"

namespace troupe {

std::int64_t SampleRecords::Kept::bytes() const {
  constexpr std::int64_t bookkeeping = 500;
  return bookkeeping + (std::ssize(record->tokens) * std::int64_t{sizeof(Token)}) +
         (std::ssize(record->likeliest.ids) * bytes_of_scored_token);
}

void SampleRecords::add(const std::string& id, SampleRecord record, std::int64_t step) {
  if (const auto known = by_id_.find(id); known != by_id_.end()) forget(known->second);
  by_id_[id] = kept_.insert(kept_.end(), {id, std::make_shared<const SampleRecord>(std::move(record)), step});
  bytes_ += kept_.back().bytes();
  while (bytes_ > most_bytes_) forget(kept_.begin());
}

std::shared_ptr<const SampleRecord> SampleRecords::use(const std::string& id, std::int64_t step) {
  const auto known = by_id_.find(id);
  if (known == by_id_.end()) return nullptr;
  kept_.splice(kept_.end(), kept_, known->second);
  kept_.back().step = step;
  return kept_.back().record;
}

void SampleRecords::forget_unused_since(const std::string& session, std::int64_t step) {
  const std::string prefix = session + ":";
  for (auto place = kept_.begin(); place != kept_.end();) {
    const bool is_own = place->id.starts_with(prefix);
    if (is_own && place->step >= step) return;
    place = is_own ? forget(place) : std::next(place);
  }
}

SampleRecords::Place SampleRecords::forget(Place place) {
  bytes_ -= place->bytes();
  by_id_.erase(place->id);
  return kept_.erase(place);
}

}  // namespace troupe
