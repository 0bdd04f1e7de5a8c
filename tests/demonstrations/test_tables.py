"""Logs in CSV, Parquet and HDF5 files and in DataFrames, as people save them."""

import re
import types

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tf_action_dists._cli.main import main
from tf_action_dists._demonstrations import reading
from tf_action_dists._demonstrations.sources import as_provider
from tf_action_dists._demonstrations.trajectory import join
from tf_action_dists.demonstrations import load_demonstrations

CLEAN = """episode,cos,sin,speed,torque,reward,done
a,0.5,0.25,-1.5,1.25,-1,False
a,0.75,0.125,2,-2,-0.5,True
b,-0.5,1,0.5,0.5,-3,False
b,1,0,-7.25,0,-2,False
"""
OBS = [[0.5, 0.25, -1.5], [0.75, 0.125, 2], [-0.5, 1, 0.5], [1, 0, -7.25]]
NAMED = {"observations": "cos,sin,speed", "actions": "torque"}
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(*each):
    return "\n".join(each) + "\n"


def loaded(tmp_path, text, env="Pendulum-v1", name="log.csv", **settings):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_demonstrations(tmp_path / name, env, **NAMED | settings)


def assert_clean(provider):
    episodes = provider.pop_trajectories()
    assert list(map(len, episodes)) == [2, 2]
    steps = join(episodes)
    assert_array_equal(steps.obs[0], OBS)
    assert_array_equal(steps.continuous[:, 0], [1.25, -2, 0.5, 0])
    assert_array_equal(steps.reward, [-1, -0.5, -3, -2])
    assert_array_equal([steps.done, steps.interrupted], [[0, 1, 0, 1], [0, 0, 0, 1]])


def env_of(observed, acted):
    return types.SimpleNamespace(observation_space=observed, action_space=acted)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "semicolons and points": CLEAN.replace(",", ";"),
    "both marks": GERMAN.replace("1,25", "1.25").replace("0,5;-3", "0.5;-3"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header": lines("EPISODE, Cos ,SÍN, Speed,Tórque,Reward ,Done", *ROWS),
    "numpy's header": "# " + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": lines("", HEADER, "", ROWS[0], ",,,,,,", *ROWS[1:], "  ", ""),
    "title": lines("Run 3, with a new, stiffer, spring, and, a, new, motor", ",,,,,,", CLEAN),
    "title with a line break": '"Run 3\nof May"\nsep=;\n' + GERMAN,
    "index": lines("," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "trailing separators": lines(HEADER, *(row + "," for row in ROWS)),
    "flags": CLEAN.replace("True", "TRUE").replace("False", "no"),
    "minus signs": CLEAN.replace("-", "−"),
    "labels": CLEAN.replace("\na,", "\nNA,").replace("\nb,", "\nNone,"),
    "labels in cp1252": CLEAN.replace("\na,", "\né,").replace("\nb,", "\nè,").encode("cp1252"),
    "labels like numbers": CLEAN.replace("\na,", "\n1.1,").replace("\nb,", "\n1.10,"),
    "interleaved": lines(HEADER, ROWS[0], ROWS[2], ROWS[3], ROWS[1]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_gives_the_same_steps(name, tmp_path):
    assert_clean(loaded(tmp_path, VARIANTS[name]))


def test_frames_parquet_and_folders_give_the_same_steps(tmp_path):
    loaded(tmp_path, CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv")
    assert_clean(load_demonstrations(frame, **NAMED))
    assert_clean(load_demonstrations(frame.convert_dtypes().set_index("episode"), **NAMED))
    lists = frame.drop(columns=["cos", "sin", "speed"]).rename(columns={"torque": "action"})
    lists.assign(**{"observation.state": OBS}).to_parquet(tmp_path / "lists.parquet")
    assert_clean(load_demonstrations(tmp_path / "lists.parquet", "Pendulum-v1"))
    (folder := tmp_path / "folder").mkdir()
    for name in ("notes.txt", "metadata.json"):
        (folder / name).write_text('"It rained."')
    frame[:2].to_parquet(folder / "1.parquet")
    frame[2:].iloc[:, ::-1].to_csv(folder / "2.tsv", sep="\t")
    assert_clean(load_demonstrations(folder, observations=["cos", "s*"], actions="torque"))
    frame.rename(columns={"sin": "sine"}).to_csv(folder / "3.csv")
    with pytest.raises(ValueError, match=r"3\.csv: .*'sine'.* an earlier file"):
        load_demonstrations(folder, observations="cos,s*", actions="torque")
    np.savez(folder / "4.npz", obs=[1], acts=[0])
    with pytest.warns(UserWarning, match=r"Not read: .*'2\.tsv'"):
        load_demonstrations(folder)


def test_hdf5_and_arrays_read_interleaved_labels_apart(tmp_path):
    order = [0, 2, 1, 3]
    arrays = {"observations": OBS, "actions": [[1.25], [-2], [0.5], [0]], "terminals": [0, 1, 0, 0]}
    arrays |= {"rewards": [-1, -0.5, -3, -2], "episode": [b"x", b"x", b"a", b"a"]}
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update({name: np.array(x)[order] for name, x in arrays.items()})
        file["metadata/algorithm"] = "SAC"
    provider = load_demonstrations(tmp_path / "log.hdf5")
    assert provider.unused == ["metadata/algorithm"]
    assert_clean(provider)
    with pytest.raises(ValueError, match="--actions is for tables"):
        load_demonstrations(tmp_path / "log.hdf5", actions="a")
    with h5py.File(tmp_path / "log.hdf5", "a") as file:
        file.create_dataset("next_observations", (10**12, 3), "f4", chunks=(8, 3))
    with pytest.raises(ValueError, match="The limit is half of this machine's memory"):
        load_demonstrations(tmp_path / "log.hdf5")


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("Title\n" + CLEAN.replace("0.125", ""), {}, "row 4, column 'sin', is empty"),
        (CLEAN.replace("-7.25", "n/a"), {}, "row 5, column 'speed', holds 'n/a'.*--salvage"),
        (CLEAN.replace("-3", "inf"), {}, "row 4, column 'reward', holds inf"),
        (CLEAN.replace("True", "2"), {}, "row 3, column 'done', is 2, not true or false"),
        (CLEAN.replace("\nb,1", "\n,1"), {}, "row 5, column 'episode', is empty"),
        (CLEAN.replace("-7.25", "-7,25"), {}, "row 5 has more cells than the header"),
        (CLEAN, {"actions": "torqe"}, "'torqe', which is no column. Did you mean 'torque'"),
        (CLEAN, {"actions": "speed"}, "'speed', which is taken already"),
        (CLEAN, {"actions": None}, "Name them with --actions. The columns are 'episode', 'cos'"),
        (CLEAN, {"observations": "cos,sin"}, "have 3 values, but .* have 2.*--observations"),
        (CLEAN, {"observations": "joint_*"}, r"'joint_\*' matches no free column"),
        (CLEAN.replace("episode", "rewards"), {}, "both 'rewards' and 'reward'.*--rewards"),
        (CLEAN.replace("episode", "cos"), {}, "'cos', 'cos' cannot be told apart"),
        ("cos;sin;speed;torque\n1;0;1,250;0\n", {}, "'1,250' in column 'speed'.*--decimal"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (CLEAN.replace("sin", "sín").encode("cp1252"), {}, "--encoding"),
        (CLEAN, {"encoding": "utf-9"}, "unknown encoding"),
        ("1,2,3,4\n", {}, "no header"),
        (HEADER, {}, "no rows"),
    ],
)
def test_a_flaw_or_a_doubt_is_named(text, settings, message, tmp_path):
    with pytest.raises(ValueError, match=rf"log\.csv: .*{message}"):
        loaded(tmp_path, text, **settings)


def test_flags_settle_doubts(tmp_path):
    assert_clean(loaded(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"))
    renamed = lines("run,cos,sin,speed,torque,points,fell", *ROWS)
    assert_clean(
        loaded(tmp_path, renamed, episode_ids="Run", rewards="points", terminations="fell")
    )
    text = "cos;sin;speed;torque;reward\n1;0;0;0;1,250\n"
    for mark, value in {",": 1.25, ".": 1250}.items():
        assert join(loaded(tmp_path, text, decimal=mark).pop_trajectories()).reward == value
    steps = join(loaded(tmp_path, text + "1;0;0;0;-1.234,5\n").pop_trajectories())
    assert steps.reward.tolist() == [1.25, -1234.5]


def test_salvage_splits_an_episode_where_a_step_is_left_out(tmp_path):
    text = lines("obs,action,done", "1,0,0", "2,1,0", "9999,oops,0", "3,1,1", "0,0,0", "4,,0")
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.warns(UserWarning, match="left out 2 flawed steps of 6"):
        provider = load_demonstrations(path, salvage=True)
    assert provider.get_behavior_spec().action_space == spaces.Discrete(2)
    episodes = provider.pop_trajectories()
    assert list(map(len, episodes)) == [2, 1, 1]
    assert join(episodes).done.tolist() == [False, False, True, False]


def test_an_action_outside_its_space_is_placed_in_the_file(tmp_path):
    (path := tmp_path / "log.csv").write_text("episode,obs,Action\nx,1,0\ny,2,7\nx,3,1\n")
    with pytest.raises(ValueError, match="row 3, column 'Action', holds 7"):
        load_demonstrations(path, env_of(spaces.Discrete(4), spaces.Discrete(2)))


def test_usual_names_and_patterns_go_by_number():
    names = sorted(f"obs[{i}]" for i in range(12))
    frame = pd.DataFrame({name: [int(name[4:-1]) + 0.5] * 2 for name in names})
    frame = frame.assign(action=[0, 2], action_prob=0.5, action_mask_1=0, action_mask_0=1)
    frame = frame.assign(action_mask_2=True, **{f"next_{name}": 9 for name in names})
    for given in ({}, {"observations": "obs*"}):
        provider = load_demonstrations(frame, **given)
        assert provider.unused == ["action_prob"]
        first, _ = provider.pop_trajectories()  # The second row does not go on from the first.
        assert_array_equal(first.experiences[0].obs[0], np.arange(12) + 0.5)
        assert_array_equal(first.experiences[0].action_mask, [1, 0, 1])
        assert_array_equal(first.final_obs[0], [9] * 12)


def test_columns_find_the_parts_of_a_nest_by_key_by_name_or_in_order():
    observed = spaces.Dict(place=spaces.Box(-9, 9, (2,)), lap=spaces.Discrete(3))
    acted = spaces.Dict(
        unit=spaces.Discrete(2), order=spaces.Discrete(2), push=spaces.Box(0, 1, ())
    )
    env, values = env_of(observed, acted), [[1.5, 2.5, 2, 1, 0, 0.25, 0, 1, 1, 0]]
    masks = [f"action_mask/{key}_{i}" for key in ("unit", "order") for i in (0, 1)]

    def check(names, **given):
        frame = pd.DataFrame(values, columns=[*names.split(), *masks])
        (step,) = load_demonstrations(frame, env, **given).pop_trajectories()[0].experiences
        found = dict(zip(observed.spaces, step.obs, strict=True))
        assert_array_equal([*found["place"], *found["lap"]], [1.5, 2.5, 0, 0, 1])
        assert_allclose([*step.action.discrete[0], *step.action.continuous[0]], [0, 1, 0.25])
        assert_array_equal(step.action_mask, [1, 0, 0, 1])

    check("place0 place1 Lap action_unit order push")
    by_key = {"unit": "u", "order": ["o"], "push": "p"}
    check("x y n u o p", observations="lap=n,place=x,y", actions=by_key)
    order = ",".join({"place": "x,y", "lap": "n"}[key] for key in observed.spaces)
    with pytest.warns(UserWarning, match="space's order.*place=x,y"):
        check("x y n u o p", observations=order, actions=by_key)
    with pytest.raises(ValueError, match=r"Unknown part 'plaice'. Did you mean 'place'"):
        check("x y n u o p", observations="lap=n,plaice=x,y", actions=by_key)


def test_an_observed_mask_and_a_one_of_take_their_columns():
    observed = spaces.Dict(action_mask=spaces.MultiBinary(5), x=spaces.Box(0, 9, (1,)))
    acted = spaces.OneOf([spaces.Discrete(3), spaces.Box(0, 1, (1,))])
    frame = pd.DataFrame([[4, 0, 2, 0.0], [5, 1, 0, 0.5]], columns=["s", "move", "gear", "push"])
    frame = frame.assign(**{f"action_mask_{i}": i != 3 for i in range(5)})
    given = {"observations": "s", "actions": "move,gear,push"}
    steps = join(load_demonstrations(frame, env_of(observed, acted), **given).pop_trajectories())
    assert (steps.discrete.tolist(), steps.continuous.tolist()) == ([[0, 2], [1, 0]], [[0], [0.5]])
    assert_array_equal(steps.mask, [[1, 1, 1, 0, 1]] * 2)


def test_limits_take_their_own_columns_beside_the_envs_nest():
    own = spaces.Dict(state=spaces.Box(0, 9, (1,)), goal=spaces.Box(0, 9, (1,)))
    bounds = spaces.Box(-9, 9, (2, 1))
    both = spaces.Dict([("limits", bounds), ("observation", own)]), spaces.Box(-9, 9, (1,))
    frame = pd.DataFrame([{"state": 1, "goal": 2, "limits_1": 5, "limits_0": -5, "action": 0}])
    for given in ({}, {"observations": "state=state,goal=goal"}):
        provider = as_provider(frame, both, None, ["limits"], reading.Reading(given))
        limits, *rest = join(provider.pop_trajectories()).obs
        assert limits.tolist() == [[[-5], [5]]]
        assert dict(zip(own.spaces, np.ravel(rest), strict=True)) == {"state": 1, "goal": 2}


def test_a_table_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    pd.DataFrame({"obs": [0.5] * 999, "action": 1}).to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.csv").write_bytes(b"\0" * 9999)
    monkeypatch.setattr(reading.psutil, "virtual_memory", lambda: types.SimpleNamespace(total=9999))
    for name in ("log.csv", "log.parquet"):
        with pytest.raises(ValueError, match="The limit is half of this machine's memory"):
            load_demonstrations(tmp_path / name)


def test_inspect_says_which_column_it_took_for_what(tmp_path, capsys):
    (path := tmp_path / "log.csv").write_text(VARIANTS["index"].replace("cos", "cos\x1b[2J"))
    assert main(["inspect", str(path), "--observations", "co*,sin", "--actions", "torque"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert r"Columns: observations: cos\x1b[2J, sin actions: torque rewards: reward" in out
    assert "episode_ids: episode Not used: column 1, speed" in out
    assert "Steps: 4 Episodes: 2: 1 terminated, 1 truncated" in out
