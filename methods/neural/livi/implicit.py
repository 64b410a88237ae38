"""LIVI's weight generator, and the entropy of its linearisation.

For w = f(z) + sigma e, with m weights, d latent entries and J = df/dz:

    full     = logdet(JᵀJ + sigma² I) / 2 + c
    smallest = d log(s² + sigma²) / 2 + c  ≤  full,  where s is J's smallest singular value
    c        = (m - d) log sigma + m (1 + log 2π) / 2
"""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import jacfwd, vjp
from torch.nn.functional import elu

Function = Callable[[Tensor], Tensor]
_SQUARINGS = 10  # raises a matrix to the power 1024, which leaves only its leading eigenvector


class MatrixGenerator(nn.Module):
    """Layers that map a matrix X to (A X + B₁) C + B₂, with ELU between them."""

    def __init__(self, weights: int, latent_side: int, hidden: list[int], gain: float) -> None:
        super().__init__()
        rows = math.isqrt(weights)
        columns = -(-weights // rows)
        side = min(latent_side, rows)  # the latent may not have more entries than the output
        shapes = [(side, side), *((width, width) for width in hidden), (rows, columns)]
        steps = list(itertools.pairwise(shapes))
        self.left = nn.ModuleList(nn.Linear(old[0], new[0]) for old, new in steps)
        self.right = nn.ModuleList(nn.Linear(old[1], new[1]) for old, new in steps)
        self.weights, self.side, self.latent_size, self.gain = weights, side, side * side, gain

    def forward(self, latent: Tensor) -> Tensor:
        """f(z): a latent vector to a vector of offsets for the weights."""
        matrix = latent.view(self.side, self.side)
        for depth, (left, right) in enumerate(zip(self.left, self.right, strict=True)):
            matrix = right(left((elu(matrix) if depth else matrix).T).T)
        return self.gain * matrix.flatten()[: self.weights]


def full_entropy(generate: Function, latent: Tensor, sigma: float) -> Tensor:
    """The entropy in nats of the generator linearised at `latent`, from its whole Jacobian.

    It is exact for a linear generator, and otherwise an approximation.
    """
    jacobian = jacfwd(generate)(latent).double()
    weights, size = jacobian.shape
    gram = jacobian.T @ jacobian + sigma**2 * torch.eye(size, device=latent.device)
    return torch.logdet(gram) / 2 + _constant(weights, size, sigma)


def smallest_entropy(generate: Function, latent: Tensor, sigma: float, direction: Tensor) -> Tensor:
    """A lower bound on `full_entropy` that needs only J's smallest singular value.

    The bound holds if `direction` is the unit vector that J shrinks most. Any other gives more.
    """
    image = _jacobian_products(generate, latent)[0](direction)
    size = len(latent)
    log_variance = (image.square().sum() + sigma**2).log().double()
    return size * log_variance / 2 + _constant(len(image), size, sigma)


@torch.no_grad()
def weakest_direction(generate: Function, latent: Tensor, start: Tensor, iterations: int) -> Tensor:
    """J's smallest right singular vector, by LOBPCG. Stopping early overestimates its value."""
    push, pull = _jacobian_products(generate, latent)
    direction = start / start.norm()
    image = push(direction)
    previous: list[Tensor] = []
    for _ in range(iterations):
        residual = pull(image) - image.square().sum() * direction
        basis = torch.linalg.qr(torch.stack([direction, residual, *previous], 1))[0]
        # The first column is the direction again, up to its sign.
        first = image * (basis[:, 0] @ direction)
        images = torch.stack([first, *(push(column.contiguous()) for column in basis.T[1:])])
        mix = _least_eigenvector((images @ images.T).double()).to(basis)
        previous = [basis[:, 1:] @ mix[1:]]
        direction, image = basis @ mix, mix @ images
    return direction


def _jacobian_products(generate: Function, latent: Tensor) -> tuple[Function, Function]:
    """v ↦ J v and u ↦ Jᵀ u.

    The first is the transpose of the second. Forward mode would run the generator again for each v.
    """
    weights, backward = vjp(generate, latent)[:2]
    transposed = vjp(backward, torch.zeros_like(weights))[1]
    return lambda v: transposed((v,))[0], lambda u: backward(u)[0]


def _least_eigenvector(gram: Tensor) -> Tensor:
    """By inverse iteration, because `eigh` makes the host wait for a GPU."""
    ridge = 1e-6 * gram.trace() * torch.eye(len(gram), device=gram.device)
    power = torch.linalg.inv_ex(gram + ridge)[0]
    for _ in range(_SQUARINGS):
        power = (power / power.trace()).matrix_power(2)
    vector = power[:, power.diagonal().argmax()[None]][:, 0]
    return vector / vector.norm()


def _constant(weights: int, size: int, sigma: float) -> float:
    return (weights - size) * math.log(sigma) + weights * (1 + math.log(2 * math.pi)) / 2
