"""An independent categorical for each element: logp is Σ log softmax(its logits)[its value]."""

from .categorical import Categorical


class MultiCategorical(Categorical):
    kinds = ("multi_discrete", "int_box")
    scores_branches = True
