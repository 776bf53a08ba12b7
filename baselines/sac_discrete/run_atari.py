"""SAC-discrete on Atari."""

from baselines._commands.train import run_atari

if __name__ == "__main__":
    run_atari("sac_discrete", total_timesteps=10_000_000)
