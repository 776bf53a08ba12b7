"""What the columns that several algorithms log mean. Each Config's `column_help` has its own."""

from baselines.common.settings.config import ColumnHelp

COMMON_COLUMNS: ColumnHelp = {
    "env_steps": "The environment steps so far, summed over ranks.",
    "fps": "The steps a second since the last row, summed over ranks.",
    "eprewmean, eplenmean": "The mean raw score and length of the last 100 episodes of all ranks.",
    "is_success": "The share of those episodes whose last info['is_success'] is true, once the environment gives one.",
    "action_sigma": "For a Box of actions, the policy's mean σ.",
    "action_clipped": "For a Box of actions, the share of those since the last row that lay on or beyond a bound.",
    "eval_eprewmean, eval_eplenmean": "The mean raw score and length of the episodes of a periodic evaluation.",
    "eval_unfinished": "How many of those episodes were cut at eval_max_steps.",
    "eval_is_success": "The share of them that succeeded, where the environment says so.",
    "RPE, CPE, RPS, CPS": "Where info has a cost, the raw reward and cost for each episode and for each step, "
    "over the whole run.",
    "RPE_window, epcostmean": "The reward and cost for each episode, over the last 100 episodes.",
    "RPS_window, CPS_window": "The reward and cost for each step, over the last 100,000 steps, "
    "rounded up to whole updates and thousands.",
    "scaled/*": "Those rewards and costs times reward_scale and cost_scale, if either is set.",
    "discounted/*": "The reward and cost for each episode, discounted by gamma and cost_gamma, if the second is set.",
}


def episode_column_help(window: int) -> ColumnHelp:
    """The original's names for the counters, in the algorithms that share their budget among ranks."""
    return {
        "EpRewMean, EpLenMean": f"The mean score and length of the last {window} episodes.",
        "EpThisIter": "The episodes that ended in this update, over all ranks.",
        "EpisodesSoFar, TimestepsSoFar": "The episodes and steps so far, over all ranks.",
        "TimeElapsed": "The seconds of training so far.",
        "ev_tdlam_before": "The share of the returns' variance that the values explained, before the update.",
    }
