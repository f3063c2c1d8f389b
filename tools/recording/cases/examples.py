"""The agent of the manual's walk-through: trained until it plays well, and saved with no config."""

from definitions import Case

TRAINING = {"num_workers": 0, "train_batch_size": 2000, "num_sgd_iter": 10, "lr": 0.003, "seed": 0}
MODEL = {"model": {"custom_model": "pole_net"}}

CASES = [
    Case(
        "ray085_ppo_walk_through",
        "0.8.5",
        "PPO",
        config={**TRAINING, **MODEL},
        env="CartPole-v0",
        model_file="tools/recording/models/pole.py",
        saved_as="bare",
        iterations=12,
        brief=False,
        noise=0.0,
        notes="A custom Keras model, and nothing but the checkpoint.",
        extra={"config_hint": MODEL},
    )
]
