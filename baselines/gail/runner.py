"""GAIL's Runner."""

from baselines import trpo_mpi
from baselines.gail.adversary import AdversarialRunner


class Runner(AdversarialRunner, trpo_mpi.Runner):
    """TRPO's, with the discriminator's rewards."""
