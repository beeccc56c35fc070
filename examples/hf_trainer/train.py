"""Hugging Face's `Trainer` on a tiny BERT, which reads each 8×8 digit as 64 tokens."""

from sklearn.datasets import load_digits
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(arguments.seed)
pixels, labels = load_digits(return_X_y=True)
rows = [
    {"input_ids": [int(value) + 1 for value in image], "labels": int(label)}
    for image, label in zip(pixels, labels, strict=True)
]
config = BertConfig(
    vocab_size=18,
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=32,
    max_position_embeddings=64,
    num_labels=10,
)
model = BertForSequenceClassification(config)
trainer = Trainer(model, arguments, train_dataset=rows[:640], eval_dataset=rows[640:840])
trainer.train()
trainer.evaluate()
