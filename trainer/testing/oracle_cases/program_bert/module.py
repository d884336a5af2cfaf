"""BERT's masked language model: padding, token types, a padding row and a tied head."""

import torch
import transformers


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **arguments):
        return self.model(**arguments).loss


def build():
    config = transformers.BertConfig(
        vocab_size=37,
        hidden_size=12,
        intermediate_size=14,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=9,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    return WithLoss(transformers.BertForMaskedLM(config))


def examples(rows):
    mask = torch.arange(7) < torch.randint(3, 8, (rows, 1))
    ids = torch.randint(37, (rows, 7)) * mask
    labels = torch.randint(37, (rows, 7)).masked_fill((torch.rand(rows, 7) < 0.6) | ~mask, -100)
    return {
        "input_ids": ids,
        "attention_mask": mask.long(),
        "token_type_ids": torch.randint(2, (rows, 7)),
        "labels": labels,
    }
