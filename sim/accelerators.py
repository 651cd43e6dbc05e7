"""Checks the GPUs that the reference may compute on."""

import re

from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.extras import require_extra


def check_accelerator(name: object) -> None:
    """Refuses any but a GPU that PyTorch can use here."""
    if not isinstance(name, str) or not (parsed := re.fullmatch("cuda(?::(0|[1-9][0-9]{0,2}))?", name)):
        raise InputError(
            f"There is no accelerator named {name!r}. Give cuda, or cuda:N for the GPU numbered N."
        )
    require_extra("torch", "An accelerator")
    import torch

    if not torch.cuda.is_available():
        raise InputError(
            f"PyTorch {torch.__version__} finds no GPU. Check its driver and that PyTorch was built for it, "
            "or drop the accelerator: the CPU gives the same bits."
        )
    if int(parsed[1] or 0) >= (count := torch.cuda.device_count()):
        raise InputError(
            f"There is no {name}: PyTorch finds {count} GPU{'s' * (count > 1)}. Count from cuda:0."
        )


def replica_accelerator(name: str | None, neighbours: int) -> str | None:
    """Plain "cuda" deals out a host's GPUs. `neighbours` counts its replicas before this one."""
    if name != "cuda":
        return name
    import torch

    return f"cuda:{neighbours % torch.cuda.device_count()}"
