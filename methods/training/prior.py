"""The Gaussian prior that methods can share with sgd, so that only their inference differs."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import PositiveFloat

from uqsweep.methods.core.context import Context

Prior = PositiveFloat | Literal["sgd"]
# With few images weight decay implies a prior so wide that every draw is certain and chains stall:
# on 130 X-rays, sghmc's validation NLL was 2.7 at a precision of 1.3, and 0.63 at 10.
LEAST_SHARED_PRECISION = 10.0


def implied_precision(trainer: Any, images: int) -> float:
    """The precision of the prior whose posterior mode a method's weight decay seeks; 0 for none.

    Weight decay d on the mean NLL of N images is a precision of d N. AdamW's decay is not the
    gradient of any prior.
    """
    is_prior = getattr(trainer, "optimizer", "sgd") == "sgd"
    return getattr(trainer, "weight_decay", 0.0) * images * is_prior


def shared_precision(sgd: Any, images: int) -> float:
    """What `prior_precision=sgd` stands for."""
    return max(implied_precision(sgd, images), LEAST_SHARED_PRECISION)


def with_numeric_prior[AnyMethod](method: AnyMethod, context: Context) -> AnyMethod:
    """The method with a number for `prior_precision=sgd`. Its first parent must then be sgd."""
    asked: Any = method
    if asked.prior_precision != "sgd":
        return method
    precision = shared_precision(context.parents[0].method, len(context.train))
    return replace(asked, prior_precision=precision)
