#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <string>
#include <vector>

#include "engines/text/added_tokens.h"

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

/// Does what transformers 5's AutoTokenizer does at load: picks a tokenizer class, lets it replace stages of
/// `files.tokenizer`, and gathers the added tokens from all the files.
DeclaredTokens apply_tokenizer_class(TokenizerFiles& files);

}  // namespace troupe
