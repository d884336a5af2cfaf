"""Whisper: convolutions in one dimension, frozen positions and cross attention."""

import torch
import transformers


class WithLoss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **arguments):
        return self.model(**arguments).loss

    def train(self, mode=True):
        # In training it draws whether to skip each layer, which torch.export cannot trace.
        return super().train(False)


def build():
    config = transformers.WhisperConfig(
        vocab_size=37,
        num_mel_bins=5,
        d_model=12,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=14,
        decoder_ffn_dim=14,
        max_source_positions=6,
        max_target_positions=8,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        use_cache=False,
    )
    return WithLoss(transformers.WhisperForConditionalGeneration(config))


def examples(rows):
    labels = torch.randint(37, (rows, 5)).masked_fill(
        torch.arange(5) >= torch.randint(2, 6, (rows, 1)), -100
    )
    return {"input_features": torch.randn(rows, 5, 12), "labels": labels}
