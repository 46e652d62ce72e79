#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "engines/hub/model_source.h"
#include "engines/model/config_reader.h"
#include "engines/support/error.h"
#include "engines/weights/adapter_layout.h"
#include "engines/weights/lora_settings.h"

/// What describes an adapter: a run's settings, and PEFT's adapter_config.json.
namespace troupe {

inline constexpr double default_lora_alpha = 32;

ConfigReader open_adapter_config(const ModelSource& source);

/// A member of LoraSettings that does not suit the model.
class LoraSettingError : public InputError {
 public:
  LoraSettingError(std::string setting, std::string problem)
      : InputError("LoRA's " + setting + ": " + problem), setting_(std::move(setting)), problem_(std::move(problem)) {}

  [[nodiscard]] const std::string& setting() const { return setting_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  std::string setting_;
  std::string problem_;
};

struct AdapterConfig {
  Index rank = 0;
  double alpha = 0;  ///< For a scale of alpha / rank, whichever rule the file asks for.
};

/// The source must have an adapter. Whatever is not plain LoRA throws InputError.
AdapterConfig read_adapter_config(const ModelSource& source);

/// A built-in model's weights come from a seed, which an adapter of it remembers as its base's revision.
std::uint64_t base_seed(const ModelSource& source, std::uint64_t seed);

double lora_alpha(const ModelSource& source, const LoraSettings& lora);

/// The adapter that `lora` trains: the source's, or else a new one. Null for a rank of 0. Throws InputError.
std::shared_ptr<const AdapterLayout> plan_adapter(const ModelSource& source, const ModelLayout& model,
                                                  const LoraSettings& lora);

/// Every file of a PEFT folder but its tensors, by file name: the adapter's config, and the source's tokenizer.
std::map<std::string, std::string> adapter_texts(const ModelSource& source, const ModelLayout& model,
                                                 const AdapterLayout& adapter, std::uint64_t seed);

/// How a saved adapter's tensors are named: for the class in the base's config, which is the one that servers build.
/// Each name starts with `prefix`.
ModuleNames saved_adapter_names(const ModelSource& source, const ModelLayout& model,
                                std::string_view prefix = adapter_prefix);

}  // namespace troupe
