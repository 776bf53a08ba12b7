"""TRPO on Atari: mpirun -np 8 python -m baselines.trpo_mpi.run_atari"""

from baselines._commands.train import run_atari

if __name__ == "__main__":
    run_atari("trpo_mpi")
