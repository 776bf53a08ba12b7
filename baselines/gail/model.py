"""GAIL's Model."""

from baselines import trpo_mpi
from baselines.gail.adversary import AdversarialModel


class Model(AdversarialModel, trpo_mpi.Model):  # type: ignore[misc]
    """TRPO's, with a discriminator."""
