"""Additions to laplace-torch: the GGN in bounded memory, and its leading eigenpairs."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, vjp, vmap

from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.memory import memory_budget
from uqsweep.methods.networks.targets import Target

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from laplace import DiagLaplace, FullSubnetLaplace
    from laplace.baselaplace import ParametricLaplace
    from laplace.curvature import GGNInterface
    from laplace.utils import Kron, KronDecomposed

__all__ = ["DiagLaplace", "FullSubnetLaplace", "Kron", "KronDecomposed"]

_MOST_GRADIENT_BYTES = 2**27  # of the rows that a CPU holds at once
_MOST_IMAGES = 32  # at once, which bounds the activations
_OVERSAMPLING = 10  # extra vectors in the subspace, which make the leading ones more accurate


class Loader:
    """Images in the shape of the DataLoader that laplace-torch reads."""

    def __init__(self, images: Images, batch_size: int) -> None:
        self.dataset, self._batch_size = images, batch_size

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.dataset.batches(self._batch_size)


class RowGGN(GGNInterface):
    """The exact GGN as BᵀB, from a few rows of B at a time.

    The stock backend takes memory that grows with the square of the batch size.
    """

    def __init__(self, *args: Any, target: Target, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._target = target

    def rows(self, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """Blocks of B's rows. Each image gives one for each of the target's `hessian_roots`."""
        weights = {name: tensor.detach() for name, tensor in self.params_dict.items()}

        def gradients(image: Tensor, directions: Tensor) -> dict[str, Tensor]:
            def logits(weights: dict[str, Tensor]) -> Tensor:
                return functional_call(self.model, weights, (image[None],))[0]

            return vmap(vjp(logits, weights)[1])(directions)[0]

        budget = memory_budget(images.device, _MOST_GRADIENT_BYTES, 1 / 16)
        at_once = max(1, budget // sum(tensor.nbytes for tensor in weights.values()))
        with torch.no_grad():
            roots = self._target.hessian_roots(self.model(images), labels).transpose(0, 1)
            # An image's roots share its forward pass.
            count = min(_MOST_IMAGES, max(1, at_once // roots.shape[1]))
            for chunk, own in zip(images.split(count), roots.split(count), strict=True):
                for directions in own.split(at_once, 1):
                    pieces = vmap(gradients)(chunk, directions).values()
                    rows = torch.cat([piece.flatten(2) for piece in pieces], 2).flatten(0, 1)
                    del pieces
                    chosen = self.subnetwork_indices
                    yield rows if chosen is None else rows[:, chosen]

    def diag(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Any]:
        """A zero in place of the loss, which is not needed, and the batch's GGN diagonal."""
        return x.new_zeros(()), sum(rows.square_().sum(0) for rows in self.rows(x, y))

    def full(self, x: Any, y: Tensor, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """A zero in place of the loss, which is not needed, and the batch's full GGN."""
        rows = torch.cat(list(self.rows(x, y))).double()
        return x.new_zeros(()), (rows.T @ rows).float()


def exact_ggn(target: Target) -> dict[str, Any]:
    """The arguments that make one of laplace-torch's classes sum `RowGGN` for this target."""
    # Under this likelihood the library rescales nothing, so it suits every target.
    return {"likelihood": "classification", "backend": RowGGN, "backend_kwargs": {"target": target}}


class SubspaceLaplace(ParametricLaplace):
    """The GGN's leading eigenpairs, by subspace iteration and a Nyström step.

    The stock `LowRankLaplace` insists on a package that no longer installs.
    """

    _key = ("all", "subspace")

    def _init_H(self) -> None:
        self.H = None

    def fit_eigenpairs(self, loader: Loader, rank: int, passes: int) -> tuple[Tensor, Tensor]:
        """At most `rank` eigenvectors, as columns, and their eigenvalues, largest first.

        A Nyström approximation never overstates the GGN, and is exact if the GGN's rank is at most
        `rank`. More passes bring it closer.
        """
        width = min(rank + _OVERSAMPLING, self.n_params)
        image = torch.randn(self.n_params, width, device=self._device)
        for _ in range(passes):
            basis = torch.linalg.qr(image)[0]
            image = torch.zeros_like(basis)
            for images, labels in loader:
                for rows in self.backend.rows(images, labels):  # type: ignore[attr-defined]
                    image.addmm_(rows.T, rows @ basis)
        # G ≈ Y (QᵀY)⁺ Yᵀ for Y = G Q, which gains an iteration at no cost.
        values, vectors = torch.linalg.eigh((basis.T @ image).double())
        kept = values > max(1e-6 * values.max().item(), 1e-12)
        root = image @ (vectors[:, kept] / values[kept].sqrt()).float()
        del basis, image
        left, singular, _ = torch.linalg.svd(root, full_matrices=False)
        return left[:, :rank], singular[:rank].square()
