#include "trainer/config/foreign_keys.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::trainer {
namespace {

struct ForeignKey {
  std::string_view names;  // Separated by spaces. One with no section matches in any.
  std::string_view ours;
  std::string_view difference;
};

constexpr auto kForeignKeys = std::to_array<ForeignKey>({
    {"model model_name model_name_or_path model_id base_model pretrained_model_name_or_path",
     "model.path"},
    {"dataset datasets dataset_name dataset_path data_path data_files train_file train_files "
     "train_dataset train_data train_data_path",
     "data.train"},
    {"validation validation_file val_data eval_dataset valid_data_path test_datasets val",
     "data.valid"},
    {"val_set_size val_size test_size validation_split", "data.valid_fraction"},
    {"dataset_text_field text_column text_key columns", "data.fields"},
    {"data.weights data.weight data_weights dataset_weights interleave_probs", "data.train",
     R"(An entry of it takes a weight, as in { path = "a.jsonl", weight = 3 })"},
    {"lora_r lora_rank r", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"lora_dropout", "lora.dropout"},
    {"target_modules lora_target_modules lora_target", "lora.targets"},
    {"modules_to_save lora_modules_to_save", "lora.also_train"},
    {"use_rslora", "lora.rslora"},
    {"adapter_name_or_path lora_model_dir", "lora.from"},
    {"packing sample_packing packed", "data.pack"},
    {"truncation truncate excess_length_strategy", "data.overflow"},
    {"max_steps max_iters train_iters num_steps total_steps num_training_steps", "train.steps"},
    {"num_train_epochs num_epochs max_epochs n_epochs", "train.epochs"},
    {"batch_size global_batch_size train_batch_size", "train.batch"},
    {"per_device_train_batch_size micro_batch_size local_batch_size "
     "train_micro_batch_size_per_gpu",
     "train.batch", "It counts a whole step's sequences on all ranks"},
    {"gradient_accumulation_steps gradient_accumulation grad_accum grad_accum_steps "
     "accumulate_grad_batches accumulation_steps",
     "train.microbatches", "They divide train.batch, which counts a whole step's sequences"},
    {"max_length max_seq_length max_seq_len seq_length sequence_len sequence_length block_size "
     "cutoff_len context_length",
     "train.seq_len"},
    {"bf16 bfloat16 fp16 mixed_precision mixed_precision_param precision torch_dtype",
     "train.dtype", R"(It is "bfloat16" or "float32")"},
    {"gradient_checkpointing activation_checkpointing activation_checkpoint "
     "recompute_granularity recompute_activations",
     "train.recompute"},
    {"use_cpu no_cuda accelerator", "train.device"},
    {"optimizer optim optimizer_type", "optim.name"},
    {"learning_rate max_lr peak_lr", "optim.lr"},
    {"min_learning_rate lr_min", "optim.min_lr"},
    {"lr_scheduler lr_scheduler_type lr_schedule lr_decay_style scheduler decay_type",
     "optim.schedule"},
    {"num_warmup_steps warmup_iters lr_warmup_iters lr_warmup_steps", "optim.warmup_steps"},
    {"lr_warmup_fraction", "optim.warmup_ratio"},
    {"num_decay_steps lr_wsd_decay_iters cooldown_steps", "optim.decay_steps"},
    {"adam_beta1 adam_beta2 beta1 beta2", "optim.betas"},
    {"adam_epsilon adam_eps epsilon", "optim.eps"},
    {"wd", "optim.weight_decay"},
    {"max_grad_norm max_norm grad_clip clip_grad clip_grad_norm gradient_clipping "
     "gradient_clip_val",
     "optim.clip_norm"},
    {"data_parallel_size data_parallel_degree data_parallel_replicate_degree ddp nproc_per_node",
     "parallel.dp"},
    {"tensor_parallel_size tensor_parallel_degree tensor_model_parallel_size tp_size",
     "parallel.tp"},
    {"context_parallel_size context_parallel_degree cp_size", "parallel.cp"},
    {"pipeline_parallel_size pipeline_parallel_degree pipeline_model_parallel_size pp_size",
     "parallel.pp"},
    {"pipeline_parallel_schedule", "parallel.schedule"},
    {"virtual_pipeline_model_parallel_size", "parallel.chunks"},
    {"zero_stage zero_optimization deepspeed use_distributed_optimizer", "parallel.zero"},
    {"fsdp fsdp_config data_parallel_shard_degree", "parallel.zero",
     "FSDP is zero = 3 over the parallel.dp ranks"},
    {"offload_optimizer offload_param cpu_offload enable_cpu_offload", "parallel.offload"},
    {"ddp_timeout", "parallel.timeout_s"},
    {"save_steps save_interval save_every checkpointing_steps", "checkpoint.every"},
    {"save_total_limit keep_latest_k", "checkpoint.keep"},
    {"load_best_model_at_end save_best", "checkpoint.keep_best"},
    {"resume resume_from_checkpoint", "checkpoint.from",
     "To go on with a run, give the same command again"},
    {"eval_steps eval_interval val_check_interval", "eval.every"},
    {"eval_iters limit_val_batches", "eval.max_batches"},
    {"output_dir out_dir save_dir dump_folder", "output.dir"},
});

}  // namespace

std::optional<std::string> AdviceOnForeignKey(std::string_view name) {
  std::string lower = absl::AsciiStrToLower(name);
  std::ranges::replace(lower, '-', '_');
  const std::string leaf = lower.substr(lower.rfind('.') + 1);
  for (const auto& [names, ours, difference] : kForeignKeys) {
    for (const std::string_view foreign : absl::StrSplit(names, ' ')) {
      if (foreign != leaf && foreign != lower) continue;
      return absl::StrCat("did you mean ", ours, "?", difference.empty() ? "" : " ", difference);
    }
  }
  for (const std::string_view word : absl::StrSplit(lower, absl::ByAnyChar("._"))) {
    if (word == "qlora" || word == "dora") return "Weft has LoRA, but not QLoRA or DoRA";
    if (word == "peft" || word == "adapter") return "lora.rank turns LoRA on";
  }
  return std::nullopt;
}

}  // namespace weft::trainer
