"""These tests submit jobs, so they run only inside private_cluster.sh, which `make test-slurm` starts."""

import os

collect_ignore_glob = [] if os.environ.get("BASELINES_PRIVATE_SLURM") else ["test_*.py"]
