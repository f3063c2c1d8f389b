"""Training a Ray 0.8.5 agent on, with that Ray and with `finetune`: returns, speed and one gradient step."""
