"""GPT-NeoX: a fused projection, partial rotation, and attention beside the MLP."""

import torch
import transformers


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **arguments):
        return self.model(**arguments).loss


def build():
    config = transformers.GPTNeoXConfig(
        vocab_size=37,
        hidden_size=16,
        intermediate_size=14,
        num_hidden_layers=2,
        num_attention_heads=2,
        rotary_pct=0.5,
        use_cache=False,
    )
    return WithLoss(transformers.GPTNeoXForCausalLM(config))


def examples(rows):
    ids = torch.randint(37, (rows, 7))
    return {"input_ids": ids, "labels": ids.masked_fill(torch.rand(rows, 7) < 0.3, -100)}
