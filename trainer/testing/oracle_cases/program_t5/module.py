"""T5: cross attention, a relative position bias that all layers share, and shifted labels."""

import torch
import transformers


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **arguments):
        return self.model(**arguments).loss


def build():
    config = transformers.T5Config(
        vocab_size=37,
        d_model=12,
        d_kv=4,
        d_ff=14,
        num_layers=2,
        num_heads=2,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=7,
        feed_forward_proj="gated-gelu",
        dropout_rate=0,
        decoder_start_token_id=0,
        use_cache=False,
    )
    return WithLoss(transformers.T5ForConditionalGeneration(config))


def examples(rows):
    mask = torch.arange(7) < torch.randint(3, 8, (rows, 1))
    labels = torch.randint(37, (rows, 5)).masked_fill(
        torch.arange(5) >= torch.randint(2, 6, (rows, 1)), -100
    )
    return {
        "input_ids": torch.randint(37, (rows, 7)),
        "attention_mask": mask.long(),
        "labels": labels,
    }
