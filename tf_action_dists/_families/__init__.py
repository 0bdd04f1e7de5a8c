"""The mathematics of each distribution. Nothing here imports Ray.

A file whose name has no leading underscore is a family of that name: `diag_gaussian.py` holds the
class `DiagGaussian`. Adding such a file is all it takes to add a family.
"""

from ._base import Family, Params
from ._full import Faults, FullFamily, as_full
from ._options import check_positive, option_names
from ._registry import AUTOMATIC, REGISTERED, built_in
