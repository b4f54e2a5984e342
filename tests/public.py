"""The public modules, and the members that the manual tells users to write, call or read."""

MODULES = (
    "algorithms clients clients.backdoors clients.flower cli convergence data "
    "data.partitions deployment gradients models reports.style strategies "
    "strategies.flower sweeps thresholds training"
)
MEMBERS = {
    "Algorithm": "parts check start broadcast train sent derive kept personalise aggregate apply",
    "Sources": "round parameters told sizes steps rate generators own train rows recall "
    "remember __len__",
    "Replies": "round share sizes reported combined __len__",
    "Attack": "knows gradients data local_gradients local_parameters local_training check "
    "success_set tuned_success_set replace",
    "Context": "generator layers",
    "Poison": "marked prepare check eligible planted tested",
    "Sending": "gradients",
    "Training": "local_gradients local_parameters",
    "Data": "task count shape width outputs classes load draw prepare",
    "Deployment": "server_app client_app",
    "Experiment": "replace rule honest_rows",
    "Floor": "shortfall",
    "Certificate": "data_is_exact",
    "Partition": "split",
    "Gradients": "norms distances dots mean weighted_sum median trimmed_mean deviation row "
    "pairwise select scaled coordinates dense dim equal_weights __len__",
    "Inversion": "invert check",
    "Wanted": "honest distinct balance",
    "Send": "apply payload",
    "LinearModel": "losses residuals ideal_scores",
    "Network": "module",
    "PreRule": "prepare rows_after",
    "Result": "rounds export_poisons module state_dict",
    "RobustStrategy": "start",
    "Rule": "aggregate force check needs claims draws_at_random server_data replace __call__",
    "Samples": "inputs __len__",
    "Shakespeare": "speeches",
    "TolerantRule": "tolerated",
    "View": "generator own honest honest_ids honest_at true_model rule ridge probe claim "
    "attackers own_data loss data shapes rate server_rate scratch "
    "gradient_floor weight scale_buffers withhold report told honest_parts answer clean_run "
    "learner bounds held sizes group_size local_rate honest_per_attacker training",
}


def members_of(name, thing):
    """Both the data and the algorithms have a `Sources`."""
    return [] if thing.__module__ == "fedpoison.data.sources" else MEMBERS.get(name, "").split()
