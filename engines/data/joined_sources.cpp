#include "engines/data/joined_sources.h"

#include <utility>

namespace troupe {
namespace {

class MixedPrompts final : public PromptSource {
 public:
  explicit MixedPrompts(std::vector<NamedPrompts> parts) : parts_(std::move(parts)) {
    for (const NamedPrompts& part : parts_) size_ += part.prompts->size();
  }

  [[nodiscard]] std::size_t size() const override { return size_; }

  [[nodiscard]] Prompt at(std::size_t index) const override {
    std::size_t part = 0;
    for (; index >= parts_.at(part).prompts->size(); ++part) index -= parts_[part].prompts->size();
    Prompt prompt = parts_[part].prompts->at(index);
    prompt.source = parts_[part].name;
    return prompt;
  }

  [[nodiscard]] std::vector<SourceShare> shares() const override {
    std::vector<SourceShare> all;
    all.reserve(parts_.size());
    for (const NamedPrompts& part : parts_) {
      all.push_back({.rows = static_cast<std::int64_t>(part.prompts->size()), .weight = part.weight});
    }
    return all;
  }

 private:
  std::vector<NamedPrompts> parts_;
  std::size_t size_ = 0;
};

class JoinedExamples final : public ExampleSource {
 public:
  explicit JoinedExamples(std::vector<std::shared_ptr<const ExampleSource>> parts) : parts_(std::move(parts)) {
    for (const auto& part : parts_) size_ += part->size();
  }

  [[nodiscard]] std::size_t size() const override { return size_; }

  [[nodiscard]] Example at(std::size_t index) const override {
    std::size_t part = 0;
    for (; index >= parts_.at(part)->size(); ++part) index -= parts_[part]->size();
    return parts_[part]->at(index);
  }

 private:
  std::vector<std::shared_ptr<const ExampleSource>> parts_;
  std::size_t size_ = 0;
};

}  // namespace

std::shared_ptr<const PromptSource> mix_prompts(std::vector<NamedPrompts> parts) {
  return std::make_shared<MixedPrompts>(std::move(parts));
}

std::shared_ptr<const ExampleSource> join_examples(std::vector<std::shared_ptr<const ExampleSource>> parts) {
  return std::make_shared<JoinedExamples>(std::move(parts));
}

}  // namespace troupe
