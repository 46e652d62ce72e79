#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <string>
#include <vector>

#include "engines/text/tokenizer/added_tokens.h"

namespace troupe {

/// A model folder's files that bear on text, parsed. One that is absent is null.
struct TokenizerFiles {
  explicit TokenizerFiles(const std::map<std::string, std::string>& files);

  nlohmann::json config;
  nlohmann::json generation_config;
  nlohmann::json tokenizer;
  nlohmann::json tokenizer_config;
  nlohmann::json special_tokens_map;
  nlohmann::json added_tokens;
};

struct DeclaredTokens {
  std::vector<AddedToken> added;             ///< In the order in which they take their ids.
  std::map<std::string, std::string> named;  ///< "eos_token" and the like.
};

/// Gathers the added and the named tokens from all the files, as transformers does.
DeclaredTokens read_declared_tokens(const TokenizerFiles& files);

}  // namespace troupe
