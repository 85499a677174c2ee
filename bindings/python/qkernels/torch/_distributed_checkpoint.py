"""Keeps torch.distributed.checkpoint from loading only some entries of a layer.

It reads the entries that the model has and no others, so a symmetric layer would drop saved zero
points. An entry that named the scheme would be missing from older checkpoints and standard folders.
Only the planner sees both lists of names, and it has no hook, so it is wrapped.
"""

from collections.abc import Collection
from functools import cache, wraps
from typing import Any

import torch

from .._checkpoint.state import NAMES
from .._errors import Error

# Pairs of entries that tell a quantized layer from any other module.
_SIGNS = dict.fromkeys(["scales", "codebook_id", "ggml_type"], "codes")
_SIGNS["weight_shape"] = "weight_packed"


@cache
def watch_planner() -> None:
    if not torch.distributed.is_available():
        return
    from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

    plan = DefaultLoadPlanner.create_local_plan

    @wraps(plan)
    def create_local_plan(planner: Any) -> Any:
        _require_whole_layers(planner.state_dict, planner.metadata.state_dict_metadata)
        return plan(planner)

    DefaultLoadPlanner.create_local_plan = create_local_plan  # type: ignore[method-assign,assignment]


def _require_whole_layers(wanted: Collection[str], saved: Collection[str]) -> None:
    for key in wanted:
        name = key.rpartition(".")[2]
        prefix = key.removesuffix(name)
        if name in _SIGNS and prefix + _SIGNS[name] in wanted:
            for entry in (prefix + other for other in NAMES):
                if entry in saved and entry not in wanted:
                    raise Error(
                        f"the checkpoint has {entry}, which this layer has no place for; "
                        "first quantize the model in the saved scheme"
                    )
