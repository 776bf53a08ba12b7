"""The largest value of each setting that costs memory or time before a first row is logged.

They lie well above real use, and turn a slip of the hand into a message. docs/topics/limits.md lists them.
"""

from baselines.common.errors import UsageError

_BY_LIMIT = {
    256: "num_layers num_critics",
    1_024: "num_workers async_workers frame_stack num_q_aux num_quantiles max_backtracks",
    8_192: "frame_size",
    10_000: "n_step noptepochs optim_epochs steps_per_batch",
    32_768: "num_env num_val_envs",
    100_000: "num_hidden hiddens adversary_hidden_size nlstm depths convs emb_size num_maps latent_size channels runs",
    1_000_000: "cg_iters vf_iters gradient_steps nminibatches eval_episodes episodes test_levels analysis_levels",
    10_000_000: "batch_size optim_batchsize block_steps paths_per_batch paths_drawn",
}
LIMITS = {name: limit for limit, names in _BY_LIMIT.items() for name in names.split()}


def require_within_limit(name: str, value: object) -> None:
    """For a number, or for a list of sizes, which is also limited in its length as `num_layers` is."""
    if name not in LIMITS:
        return
    if isinstance(value, list | tuple):
        if len(value) > LIMITS["num_layers"]:
            raise UsageError(f"{name} lists {len(value):,} layers, and the limit is {LIMITS['num_layers']:,}.")
        for each in value:
            require_within_limit(name, each)
    elif isinstance(value, int | float) and value > LIMITS[name]:
        raise UsageError(f"{name} is {value:,}, and its limit is {LIMITS[name]:,}.")
