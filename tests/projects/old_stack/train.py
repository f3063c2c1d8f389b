import cv2
import ray
from corridor import Corridor
from ray.rllib.agents.pg import PGTrainer
from termcolor import colored
from tqdm import trange

ray.init(num_cpus=1, object_store_memory=100 * 2**20)
trainer = PGTrainer(env=Corridor, config={"num_workers": 0, "train_batch_size": 200})
for _ in trange(1):
    result = trainer.train()
print(colored(f"trained {result['timesteps_total']} steps with OpenCV {cv2.__version__}"))
