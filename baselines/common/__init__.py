"""What the algorithms share."""

import sys

from baselines.common._system import switch
from baselines.common._system.old_names import OldModules, old_names
from baselines.common.math_util import discount, explained_variance
from baselines.common.misc_util import boolean_flag, set_global_seeds, zipsame

__all__ = ["boolean_flag", "discount", "explained_variance", "set_global_seeds", "zipsame"]
__getattr__ = old_names(__name__)

sys.meta_path.append(OldModules())
switch.advise_on_uncaught_errors()
