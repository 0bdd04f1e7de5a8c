"""Each workaround for RLlib, with a test that fails without it.

    python -m tests.workarounds [part of a name ...]

switches each one off in a copy of the source, runs its test there, and fails if any still passes.
A method that extends RLlib's is removed. Any other function is made to return what follows `->`.
"""

import ast
import functools
import importlib.metadata
import sys

from tests.mutants import ROOT, all_fail, fails

_TABLE = """
patches.dense_network:with_buildable_model -> model_config      test_a_small_board_gets_a_dense
patches.file_units:note_units                                   test_what_output_wrote_reads_back
patches.file_units:convert_for_policies                         test_what_output_wrote_reads_back
patches.file_units:_looks_normalized -> False                   test_what_stock_rllib_wrote
patches.foreign_algorithms:install                              test_a_users_algorithm_class
patches.free_log_std:install                                    test_free_log_std_frees_exactly
patches.graph_restore:install                                   test_restore_in_a_fresh_process
patches.keras_choice:use_tf_keras                               test_a_process_that_loaded_keras_3
observation_spaces:in_saved_order -> space                      test_ppo_learns_on_the_fast_path
patches.learner_thread:stop                                     test_a_stopped_algorithm_and
policy:Configured.compute_log_likelihoods                       test_log_likelihoods_of_the_envs
patches.model_config:with_head_spec -> model_config             test_the_width_follows_the_nest
policy:_give_own_seed                                           test_seeded_agents_draw
patches.previous_actions:declare_flat                           test_what_is_accepted_trains
patches.previous_actions:install                                test_what_is_accepted_trains
patches.previous_actions:_as_taken -> values                    test_an_lstm_takes_the_envs
private:quiet_summaries -> contextlib.nullcontext()             test_a_leaf_left_out_of_the_mask
private:lay_out                                                 test_a_part_with_the_shape_of_atari
patches.shuffling:Shuffled.learn_on_loaded_batch                test_each_epoch_shuffles
patches.stock_exploration:correct                               test_rllibs_explorations_obey
patches.stock_exploration:space_to_show -> head.space           test_rllibs_noise_stays_around
patches.stock_exploration:act_by                                test_branching_dqn_learns_bits
patches.turns:allow_waiting                                     test_a_turn_based_game_trains
patches.unrolls:closed -> given                                 test_vtrace_follows_each_agents
networks.feature_model:joining -> config                        test_a_critic_relates
patches.towers:OnTowers._initialize_loss_from_dummy_batch       test_updates_are_those_of_the_cpu
checkpoints.training_state:TrainingState.set                    test_going_back_to_a_state
algorithm:CorrectedAlgorithm._sync_filters_if_needed            test_evaluation_keeps_its_own
algorithm:CorrectedAlgorithm.compute_single_action              test_evaluation_keeps_its_own
envs:id_and_creator -> Algorithm._get_env_id_and_creator(env,config)  test_a_runners_env_has
networks.adapting:accept_whole_nests                            test_what_is_accepted_trains
networks.adapting:keep_one_hots                                 test_what_is_accepted_trains
networks.adapting:tell_training                                 test_a_model_is_told_when_it_trains
networks.adapting:share_statistics                              test_a_model_is_told_when_it_trains
config.old_stack:_move_batch_size                               test_sac_trains_on_batches
config.old_stack:_fix_types                                     test_rewards_are_clipped
action_spaces:note -> {}                                        test_ppo_learns_on_the_fast_path
policy:Configured.learn_on_batch                                test_a_replayed_batch_serves
policy:Configured._keep_columns                                 test_parts_are_recorded
policy:_fill_in_numbers                                         test_settings_of_the_new_stack
recorded_actions:as_emitted -> actions                          test_what_output_wrote_reads_back
replay:searchable -> cls                                        test_sac_trains_on_batches
runner_failures:RunnerWatch._restore_if_due -> restore(group)   test_a_lost_runner_gets
runner:Runner.stop                                              test_a_stopped_algorithm_and
checkpoints.state:_durable_class -> cls.__bases__[-1]           test_restore_in_a_fresh
checkpoints.state:_save_starts                                  test_restore_in_a_fresh_process
algorithms.appo:APPO.loss                                       test_the_behaviour_logp_weighs
algorithms.cql:_spare_tfp                                       test_cql_builds_without_tfp
algorithms.impala:IMPALA._locked -> function(**kwargs)          test_sampling_waits_for_the_learner
algorithms.impala:IMPALA._prepare_config                        test_impala_learns_from_all
algorithms.impala:IMPALA._initialize_loss_from_dummy_batch      test_what_is_accepted_trains
algorithms.impala:IMPALA.loss                                   test_vtrace_scores_with_our_class
algorithms.impala:IMPALA.optimizer                              test_what_is_accepted_trains
algorithms.marwil:MARWIL._prepare_towers                        test_updates_are_those_of_the_cpu
algorithms.marwil:MARWIL.stats_fn                               test_marwil_reports_its_norm
algorithms.ppo:PPO._clip -> pairs                               test_ppo_clips_its_gradient
algorithms.ppo:PPO._prepare_config                              test_ppos_kl_penalty_can_be
"""
_ONLY_RAY_2_40_NEEDS = ["algorithms.ppo:PPO._prepare_config"]
_LINES = [line.split() for line in _TABLE.strip().splitlines()]
TESTS = {words[0]: words[-1] for words in _LINES}
_STAND_INS = {words[0]: words[2] for words in _LINES if "->" in words}


def find(place, root=ROOT):
    """The file, its syntax tree, and the function with the node that holds it."""
    module, _, names = place.partition(":")
    path = root / "tf_action_dists/_rllib" / f"{module.replace('.', '/')}.py"
    path = path if path.exists() else path.with_suffix("") / "__init__.py"
    node = tree = ast.parse(path.read_text())
    for name in names.split("."):
        owner, node = node, next(n for n in node.body if getattr(n, "name", None) == name)
    return path, tree, owner, node


@functools.cache
def _tests():
    return {
        node.name: f"{path.relative_to(ROOT)}::{node.name}"
        for path in (*ROOT.glob("tests/[rc]*/test_*.py"), ROOT / "tests/test_processes.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef)
    }


def path_of(test):
    """The pytest id of the test with this name, or of the only one whose name begins so."""
    found = {name: path for name, path in _tests().items() if name.startswith(test)}
    (path,) = [found[test]] if test in found else found.values()
    return path


def is_needed(place):
    def edit(root):
        path, tree, owner, node = find(place, root)
        if place not in _STAND_INS and f"super().{node.name}(" in ast.unparse(node):
            owner.body[owner.body.index(node)] = ast.Pass()
        else:
            node.body = ast.parse(f"return {_STAND_INS.get(place)}").body
        path.write_text(ast.unparse(tree))

    return fails(f"Without {place}", edit, path_of(TESTS[place]))


if __name__ == "__main__":
    is_oldest = importlib.metadata.version("ray").startswith("2.40.")
    places = [place for place in TESTS if is_oldest or place not in _ONLY_RAY_2_40_NEEDS]
    sys.exit(not all_fail(is_needed, places))
