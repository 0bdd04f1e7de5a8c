"""Short runs of the command, and what they leave."""

import csv
import pathlib
import pickle

import numpy as np

QUICK = ["--set", "train_batch_size=128", "--set", "min_sample_timesteps_per_iteration=128"]
QUICK += ["--set", "num_epochs=2"]


def rows_of(file):
    with open(file) as table:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(table)]


def state_in(checkpoint):
    return pickle.loads(pathlib.Path(checkpoint, "algorithm_state.pkl").read_bytes())


def weights_in(checkpoint):
    file = pathlib.Path(checkpoint, "policies/default_policy/policy_state.pkl")
    return np.hstack([np.ravel(w) for w in pickle.loads(file.read_bytes())["weights"].values()])
