#include "engines/hub/tiny_model.h"

namespace troupe {
namespace {

constexpr const char* config = R"({
  "architectures": ["LlamaForCausalLM"],
  "model_type": "llama",
  "vocab_size": 16,
  "hidden_size": 64,
  "intermediate_size": 128,
  "num_hidden_layers": 2,
  "num_attention_heads": 4,
  "num_key_value_heads": 2,
  "max_position_embeddings": 64,
  "hidden_act": "silu",
  "rms_norm_eps": 1e-06,
  "rope_theta": 10000.0,
  "initializer_range": 0.02,
  "tie_word_embeddings": false,
  "bos_token_id": null,
  "eos_token_id": 15
}
)";

constexpr const char* tokenizer = R"({
  "version": "1.0",
  "truncation": null,
  "padding": null,
  "added_tokens": [
    {"id": 15, "content": "<eos>", "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
     "special": true}
  ],
  "normalizer": null,
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
  "post_processor": null,
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
  "model": {
    "type": "BPE",
    "vocab": {"0": 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6": 6, "7": 7, "8": 8, "9": 9,
              "+": 10, "-": 11, "=": 12, ",": 13, "\u0120": 14, "<eos>": 15},
    "merges": []
  }
}
)";

constexpr const char* tokenizer_config = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "eos_token": "<eos>",
  "pad_token": "<eos>",
  "model_max_length": 64,
  "clean_up_tokenization_spaces": false
}
)";

}  // namespace

ModelSource tiny_model() {
  return {
      .name = tiny_model_name,
      .files = {{"config.json", config}, {"tokenizer.json", tokenizer}, {"tokenizer_config.json", tokenizer_config}},
      .random_weights = true};
}

}  // namespace troupe
