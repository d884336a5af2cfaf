"""torch.nn.Transformer, which puts positions before the batch, with a causal and a padding mask."""

import torch
import torch.nn.functional as F
from torch import nn


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(37, 12)
        self.positions = nn.Parameter(torch.zeros(7, 1, 12))
        self.transformer = nn.Transformer(12, 2, 2, 2, 14, dropout=0, activation="gelu")
        self.head = nn.Linear(12, 37)

    def forward(self, source, target):
        def embedded(ids):
            return self.words(ids.t()) + self.positions[: ids.shape[1]]

        causal = nn.Transformer.generate_square_subsequent_mask(5, dtype=self.positions.dtype)
        padding = source == 0
        hidden = self.transformer(
            embedded(source),
            embedded(target[:, :-1]),
            tgt_mask=causal,
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return F.cross_entropy(self.head(hidden).permute(1, 2, 0), target[:, 1:], ignore_index=0)


def build():
    return Translator()


def examples(rows):
    source = torch.randint(1, 37, (rows, 7)) * (torch.arange(7) < torch.randint(3, 8, (rows, 1)))
    return {"source": source, "target": torch.randint(37, (rows, 6))}
