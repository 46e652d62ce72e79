#pragma once

#include <cstdint>

#include "apps/console/view.h"

namespace troupe::console {

enum class Colouring : std::uint8_t { none, version, logprob };

/// A prompt and its responses, side by side.
class GroupView final : public View {
 public:
  explicit GroupView(Attachment& run) : run_(run) {}

  /// Shows the group of the response at `offset` in samples.jsonl, or in eval_samples.jsonl.
  void open(std::int64_t offset, bool evaluation);

  Element draw(int width, int height) override;
  void refresh() override;
  void on_key(const Key& key) override;
  [[nodiscard]] std::vector<KeyHint> hints() const override;

 private:
  [[nodiscard]] Lines lay_out(int width) const;
  [[nodiscard]] Line legend() const;

  Attachment& run_;
  Poll poll_;
  std::int64_t offset_ = 0;
  bool evaluation_ = false;
  bool is_loaded_ = false;
  SampleGroup group_;
  Colouring colouring_ = Colouring::none;
  bool whole_prompt_ = false;
  Scroll scroll_;
  Lines lines_;          ///< Cached, since long responses are slow to wrap.
  int lines_width_ = 0;  ///< 0 when `lines_` must be laid out again.
};

Style verdict_style(const SampleRow& row);

}  // namespace troupe::console
