#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engines/model/block.h"
#include "messages/tokens.h"

namespace troupe {

/// residual + output_norm(block(norm(residual))). The names are the checkpoint's, after the layer's prefix.
struct Sublayer {
  std::string norm;  ///< Empty in OLMo, which has none.
  std::shared_ptr<const Block> block;
  std::string output_norm;  ///< Empty in most families, which have none.
};

struct Layer {
  Sublayer mixer;
  Sublayer feed_forward;
};

/// What a family's checkpoints call the modules outside the layers. They are Llama's unless it changes them.
struct ModuleNames {
  /// The prefix of every name but the head's. Checkpoints of the bare transformer lack it.
  std::string base = "model.";
  std::string tokens = "embed_tokens";
  std::string positions;  ///< Only for learned positions.
  std::string layers = "layers.";
  std::string final_norm = "norm";
  /// Name suffixes of tensors that old checkpoints hold but that are not weights.
  std::vector<std::string> buffers{".rotary_emb.inv_freq"};
  /// What stands for `base` in a checkpoint of which the text model is only a part.
  std::string nested_base;
  std::string nested_head;  ///< What stands for `lm_head` there, if not that.
  /// Name prefixes of such a checkpoint's other parts. They are never loaded, and are saved unchanged.
  std::vector<std::string> carried;
};

/// The choices that the routers of a mixture of experts make for each token.
struct RoutingShape {
  Index layers = 0;  ///< Those that have experts.
  Index experts = 0;
  Index experts_per_token = 0;

  [[nodiscard]] Index width() const { return layers * experts_per_token; }
};

/// All that tells one decoder-only transformer from another. Each file in families/ makes one from a config.json.
struct Architecture {
  ModuleNames names;
  Index vocabulary = 0;
  Index context = 0;
  Index hidden_size = 0;
  double embedding_scale = 1;
  double branch_scale = 1;  ///< Of what each block adds to the residual stream.
  double logit_scale = 1;
  std::vector<Layer> layers;
  RoutingShape routing;
  NormKind norm;
  bool tied_head = false;
  bool stored_transposed = false;  ///< Checkpoints hold the layers' projections as [in, out].
  bool stored_in_16_bits = false;  ///< By the config's word, which only the memory estimate takes.
  double initializer_range = 0;

  /// One for each layer.
  [[nodiscard]] std::vector<KvSpec> kv_specs() const;
  [[nodiscard]] std::vector<DeltaShape> recurrent_states() const;
  /// In fp32.
  [[nodiscard]] Index kv_bytes_per_token() const;
  /// For one sequence. It is in fp32 whatever the compute type.
  [[nodiscard]] Index state_bytes() const;

  /// The model's own settings and its blocks'. Lists are joined over the layers, and any other value that differs from
  /// the first layer's is named after its layer.
  [[nodiscard]] FixedSettings fixed_settings() const;

  /// Throws InputError for an id outside the vocabulary.
  void check_tokens(std::span<const Token> tokens) const;
};

/// Throws InputError unless `tp_size` ranks can split every block and the vocabulary.
void check_tensor_parallel(const Architecture& model, Index tp_size);

/// The sizes with which one tensor-parallel rank computes. Throws as the check does.
Architecture tp_shard_of(Architecture model, GroupRank rank);

}  // namespace troupe
