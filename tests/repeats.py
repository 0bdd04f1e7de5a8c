"""Slow cases that repeat another's check in a further combination. They run only on request."""

import os
import re

ARE_WANTED = os.environ.get("TFAD_TEST_REPEATS") == "1"

_PATTERNS = r"""
test_conformance\[(ragged|equal_runs|many_runs|even|one_bit|slate_table|wide_categorical)\]
test_conformance\[(dirichlets|multi_action)\]
test_values\[\('xla'.*-(dirichlet|mixture|ordinal|slate|subset|truncated_gaussian|von_mises)\]
test_the_low_rank_form_has_an_exact_logp_and_unbiased_estimates\[[26]\]
test_restore_in_a_fresh_process\[tf-(tensorflow|ray.rllib)\]
test_every_leaf_in_one_nest_gets_legal_actions\[(tf-False-False|tf2-.*)\]
test_an_lstm_takes_the_envs_action_as_its_previous_one\[tf2\]
test_ppo_learns_on_the_fast_path_and_is_restored_and_exported\[tf2\]
test_v_trace_learns\[(APPO-tf2|IMPALA-tf2?)-.*
test_a_seeded_run_repeats_and_learns\[tf2\]
test_cql_(learns_and_leaves_its_cloning_phase|knows_the_density_of_its_uniform_actions)\[tf2\]
test_sac_learns_with_it\[SquashedGaussian-tf2\]
test_the_multi_gpu_learner_on_cpu_towers\[(CQL|DQN|SAC)\]
test_free_log_std_frees_exactly_the_gaussians_spreads\[A?PPO-tf2-.*
test_batches_actions_metrics_and_filters_equal_rllibs\[(LSTM, tf2|IMPALA|APPO|nests kept)\]
test_batches_actions_metrics_and_filters_equal_rllibs\[(Box, half-bounded|Discrete, start)\]
test_vtrace_scores_with_our_class\[(tf2-Tuple-True|tf-slate-False)\]
test_algorithms_learn\[tf2-.*
test_a_loaded_or_exported_policy_acts_as_in_rollouts\[(attention|image|lstm-tf2)\]
test_sac_learns_a_masked_one_of_with_a_target_for_each_leaf\[tf2\]
test_dqn_learns_under_a_joint_mask\[tf2\]
test_v_trace_in_tf2_takes_them_with_epsilon_greedy
test_lstm_with_padding_outside_the_support\[tf2\]
test_ppo_learns_with_each_class_and_restores\[tf2-(?!multi_action|beta).*
test_updates_are_those_of_the_cpu\[APPO\]
test_it_learns_explores_restores_and_exports\[tf2-dist2-.*
test_other_algorithms_learn_compiled_and_restore\[APPO-.*
test_the_low_rank_form_has_an_exact_logp_and_unbiased_estimates\[7\]
test_with_masks_in_other_algorithms_and_without_an_lstms_padding\[(PPO|SAC)-.*
"""


def is_repeat(name):
    return any(re.fullmatch(pattern, name) for pattern in _PATTERNS.strip().splitlines())
