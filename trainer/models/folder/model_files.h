// The names of the files that make up a Hugging Face model.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>

namespace weft::trainer::model_files {

inline constexpr const char* kConfig = "config.json";
inline constexpr const char* kWeights = "model.safetensors";
inline constexpr const char* kWeightsIndex = "model.safetensors.index.json";
inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";
inline constexpr const char* kTokenizer = "tokenizer.json";
inline constexpr const char* kTokenizerConfig = "tokenizer_config.json";
inline constexpr const char* kChatTemplate = "chat_template.jinja";
inline constexpr const char* kMoreChatTemplates = "additional_chat_templates";  // A folder.

// Any of these means that the model's tokens are not bytes.
inline constexpr std::array kVocabularies = {kTokenizer, "tokenizer.model", "vocab.json"};

// The other files that are downloaded and exported with a model.
inline constexpr std::array kSettings = {
    "added_tokens.json",      kChatTemplate, "chat_template.json",
    "generation_config.json", "merges.txt",  "special_tokens_map.json",
    kTokenizerConfig,
};

// Signs of weights that cannot be loaded: other formats, shards with no index, partial downloads.
inline constexpr std::array kOtherWeights = {
    "*.safetensor*", "*model*.bin*", "*weight*.bin*",    "*.pt",
    "*.pth",         "*.ckpt*",      "*.gguf",           "*.h5",
    "*.npz",         "*.onnx",       "*.msgpack",        "*.distcp",
    "*.keras",       "*.pdparams",   "*.nemo",           "*.ggml",
    "*.tflite",      "*ckpt*.bin",   "*checkpoint*.bin", "*param*.bin",
    "*model*.pkl",   "*weight*.pkl", "*.pth.tar",        "*param*.pkl",
    "*model*.zip",   "*model*.tar*", "*model*.tgz",      "*weight*.zip",
    "*weight*.tar*",
};

inline bool MatchesAny(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0;
  });
}

}  // namespace weft::trainer::model_files
