"""The reasons for which a decomposition has no derivative at a point."""

from ..routes import NoDerivativeError, jit

SMOOTH, REPEATED, NEARLY_REPEATED, VANISHING, FREE_PHASE, FREE_BASIS, TOLD_APART = range(7)


@jit
def refuse(site: int, fault: int) -> None:
    if fault == REPEATED:
        raise NoDerivativeError(
            "this decomposition has no derivative here, because an eigenvalue or singular value is repeated",
            "Use eigvalsh or norm if the values' first derivatives are enough, or give the enclosing function a rule.",
            site,
        )
    if fault == NEARLY_REPEATED:
        raise NoDerivativeError(
            "the derivative would have few right digits, because an eigenvalue or singular value is nearly repeated",
            "Leave out the vectors of those values, or give the enclosing function a rule. A first derivative in "
            "reverse mode is refused least often.",
            site,
        )
    if fault == VANISHING:
        raise NoDerivativeError(
            "svd has no derivative here, because the result depends on a zero singular value or its vectors",
            "Keep only the leading singular values and vectors, and take a first derivative in reverse mode.",
            site,
        )
    if fault == FREE_PHASE:
        raise NoDerivativeError(
            "the phase of a complex eigenvector or singular vector is arbitrary here, and the result may depend on it",
            "Divide each vector by one of its entries, and take a first derivative in reverse mode.",
            site,
        )
    if fault == FREE_BASIS:
        raise NoDerivativeError(
            "the result depends on the extra vectors of a full svd, whose basis is arbitrary",
            "Pass full_matrices=False. If only the space that they span matters, take a first derivative in reverse "
            "mode.",
            site,
        )
    if fault == TOLD_APART:
        raise NoDerivativeError(
            "a repeated eigenvalue of eig or eigvals splits in this direction, and its parts come in no fixed order",
            "Use reverse mode if the result treats them alike, or eigvalsh for a symmetric matrix.",
            site,
        )
