"""Checkpoints, exports, and training beyond one process."""

import pickle

import numpy as np
import pytest
import tree
from gymnasium import spaces
from numpy.testing import assert_allclose
from ray.rllib.policy.policy import Policy
from ray.rllib.utils.policy import local_policy_inference

import tf_action_dists as tfad
from tests.processes import script
from tests.rllib.envs import Masked, check_action
from tests.rllib.training import built, small_config

SPACE = spaces.Dict(
    items=spaces.MultiDiscrete([4, 4], start=[3, 3]),
    steer=spaces.Box(2, 6, (2,)),
    n=spaces.Box(2, 4, (1,), np.int8),
)
DIST = {"items": ("slate", {"temperature": 0.5}), "steer": "beta"}
OBS = np.ones(2, np.float32)


def randomize(algo):
    rng = np.random.default_rng(0)
    algo.set_weights(
        tree.map_structure(
            lambda w: rng.normal(0, 0.3, np.shape(w)).astype("f"), algo.get_weights()
        )
    )


def behaviour(policy):
    """The greedy action and its logp, which depends on every option."""
    action = policy.compute_single_action(OBS, explore=False)[0]
    flat = np.hstack(tree.flatten(action)).astype("f")[None]
    return [*flat[0], float(policy.compute_log_likelihoods(flat, OBS[None])[0])]


@pytest.mark.parametrize(("framework", "first"), [("tf", "tensorflow"), ("tf2", "ray.rllib")])
def test_restore_in_a_fresh_process(framework, first, tmp_path):
    with built(tfad.configure(small_config("PPO", framework, space=SPACE), DIST)) as algo:
        randomize(algo)
        algo.save(str(tmp_path))
        expected = behaviour(algo.get_policy())
    code = f"""
        import sys, {first}
        import tf_action_dists as tfad
        tfad.register()
        from ray.rllib.algorithms.algorithm import Algorithm
        from ray.rllib.policy.policy import Policy
        from tests.rllib.test_checkpoints import behaviour
        tests.haste.after_imports()
        if "{framework}" == "tf":
            policy = Policy.from_checkpoint(sys.argv[1] + "/policies/default_policy")
        else:
            policy = Algorithm.from_checkpoint(sys.argv[1]).get_policy()
        print(*behaviour(policy))
    """
    assert_allclose(
        np.float32(script(code, tmp_path).splitlines()[-1].split()), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("algorithm", "task", "framework"), [("PPO", "Tuple", "tf"), ("SAC", "Box", "tf2")]
)
def test_a_stock_checkpoint_keeps_its_greedy_actions(algorithm, task, framework, tmp_path):
    tfad.register()
    space = (
        spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.MultiDiscrete([2, 3])])
        if task == "Tuple"
        else spaces.Box(-2, 2, (2,))
    )
    stock = small_config(algorithm, framework, space=space).api_stack(False, False)
    if algorithm == "SAC":
        stock.training(lr=1e-3, replay_buffer_config={"type": "MultiAgentReplayBuffer"})
    with built(stock) as algo:
        randomize(algo)
        algo.save(str(tmp_path / "stock"))
        expected = np.hstack(tree.flatten(algo.compute_single_action(OBS, explore=False)))
    with built(
        tfad.configure(small_config(algorithm, framework, space=space), std_scale=0.5)
    ) as algo:
        algo.restore(str(tmp_path / "stock"))
        assert_allclose(
            np.hstack(tree.flatten(algo.compute_single_action(OBS, explore=False))),
            expected,
            atol=1e-5,
        )
        algo.save(str(tmp_path / "ours"))
        expected = behaviour(algo.get_policy())
    assert_allclose(
        behaviour(Policy.from_checkpoint(str(tmp_path / "ours"))["default_policy"]),
        expected,
        atol=1e-5,
    )


def rollout_action(policy, obs):
    """The greedy action, through every connector. Ray 2.40's shortcut skips the filter."""
    ((action, *_),) = local_policy_inference(policy, "env", "agent", obs, explore=False)
    return action


def test_exports_run_with_tensorflow_alone(tmp_path):
    masked = Masked({})
    jobs = {
        "graph": (
            small_config("PPO", "tf", space=SPACE).env_runners(observation_filter="MeanStdFilter"),
            {"dist": DIST},
        ),
        "sac": (small_config("SAC", "tf2", Masked), {"action_mask": "action_mask"}),
    }
    inputs, expected = {}, {}
    for name, (config, arguments) in jobs.items():
        obs = masked.reset(seed=0)[0] if config.env is Masked else np.float32([0.9, 1.0])
        with built(tfad.configure(config, **arguments)) as algo:
            algo.env_runner.sample()
            randomize(algo)
            tfad.export_policy(algo.get_policy(), tmp_path / name)
            expected[name] = rollout_action(algo.get_policy(), obs)
            with pytest.raises(FileExistsError):
                tfad.export_policy(algo.get_policy(), tmp_path / name)
        inputs[name] = {
            k: np.stack([v] * 200)
            for k, v in (obs if config.env is Masked else {"observation": obs}).items()
        }
    (tmp_path / "in").write_bytes(pickle.dumps(inputs))
    code = """
        import pickle, sys
        import tensorflow as tf
        results = {}
        for name, inputs in pickle.load(open("in", "rb")).items():
            model = tf.saved_model.load(name)
            for key in ("greedy", "sample"):
                out = model.signatures[key](**{k: tf.constant(v) for k, v in inputs.items()})
                results[name, key] = {k: v.numpy() for k, v in out.items()}
        assert not {"ray", "tf_action_dists"} & set(sys.modules)
        pickle.dump(results, open("out", "wb"))
    """
    script(code, cwd=tmp_path)
    results = pickle.loads((tmp_path / "out").read_bytes())
    for key in SPACE:
        greedy = results["graph", "greedy"][f"action_{key}"][0]
        assert_allclose(greedy, expected["graph"][key], atol=1e-5)
    drawn = results["graph", "sample"]
    for i in range(200):
        check_action(SPACE, {key: drawn[f"action_{key}"][i] for key in SPACE})
    assert np.isfinite(drawn["logp"]).all() and drawn["action_steer"].std(0).min() > 0.3

    assert results["sac", "greedy"]["action"][0] == expected["sac"]
    drawn = results["sac", "sample"]
    actions, first = np.unique(drawn["action"], return_index=True)
    assert actions.tolist() == (np.flatnonzero(masked.mask) + 1).tolist()
    assert_allclose(np.exp(drawn["logp"][first]).sum(), 1, atol=1e-5)
