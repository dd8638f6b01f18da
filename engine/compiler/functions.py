"""The built-in SymPy functions that compile, each with its torch implementation.

Derivatives come from SymPy's own `fdiff`, except where `SLOPES` says otherwise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
import torch
from torch import Tensor

Implementation = Callable[..., Tensor]


#: From a function's name to its class and implementation, here or in a plugin.
Catalogue = Callable[[str], tuple[type, Implementation]]


def _special(name: str, adapt: Callable[..., Any] = lambda f, *args: f(*args)) -> Implementation:
    """A function that torch lacks, or gives to fewer digits than SciPy."""

    def implementation(*args: Tensor) -> Tensor:
        import scipy.special

        arrays = (arg.detach().cpu().resolve_conj().numpy() for arg in args)
        values = np.asarray(adapt(getattr(scipy.special, name), *arrays))
        return torch.from_numpy(values).to(args[-1].device)

    return implementation


def _nth(index: int) -> Callable[..., Any]:
    return lambda function, *args: function(*args)[index]


def _lambert(function: Any, x: np.ndarray, branch: Any = 0) -> np.ndarray:
    w = function(x, int(branch), tol=1e-15)
    return w if np.iscomplexobj(x) else np.where(w.imag == 0, w.real, np.nan)


def _step(x: Tensor, at_zero: Tensor) -> Tensor:
    return torch.where(x == 0, at_zero, (torch.sign(x) + 1) / 2)


def _of_reciprocal(function: Implementation) -> Implementation:
    return lambda x: function(1 / x)


def _reciprocal_of(function: Implementation) -> Implementation:
    return lambda x: 1 / function(x)


_SAME_NAME = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp log floor"
FUNCTIONS: dict[type, Implementation] = {
    **{getattr(sp, name): getattr(torch, name) for name in _SAME_NAME.split()},
    sp.cot: _reciprocal_of(torch.tan),
    sp.sec: _reciprocal_of(torch.cos),
    sp.csc: _reciprocal_of(torch.sin),
    sp.coth: _reciprocal_of(torch.tanh),
    sp.sech: _reciprocal_of(torch.cosh),
    sp.csch: _reciprocal_of(torch.sinh),
    sp.acot: _of_reciprocal(torch.atan),
    sp.asec: _of_reciprocal(torch.acos),
    sp.acsc: _of_reciprocal(torch.asin),
    sp.acoth: _of_reciprocal(torch.atanh),
    sp.asech: _of_reciprocal(torch.acosh),
    sp.acsch: _of_reciprocal(torch.asinh),
    sp.sinc: lambda x: torch.sinc(x / torch.pi),
    sp.Abs: torch.abs,
    sp.sign: torch.sgn,
    sp.Heaviside: _step,
    sp.ceiling: torch.ceil,
    sp.frac: lambda x: x - torch.floor(x),
    sp.Mod: torch.remainder,
    sp.re: torch.real,
    sp.im: lambda z: z.imag if z.is_complex() else torch.zeros_like(z),
    sp.arg: torch.angle,
    sp.conjugate: torch.conj_physical,
    sp.erf: torch.erf,
    sp.erfc: torch.erfc,
    sp.erfinv: torch.erfinv,
    sp.erfi: _special("erfi"),
    sp.gamma: _special("gamma"),
    sp.factorial: _special("gamma", lambda f, x: f(x + 1)),
    sp.loggamma: _special("loggamma"),
    sp.polygamma: _special("polygamma"),
    sp.beta: _special("beta"),
    sp.besselj: _special("jv"),
    sp.bessely: _special("yv"),
    sp.besseli: _special("iv"),
    sp.besselk: _special("kv"),
    sp.airyai: _special("airy", _nth(0)),
    sp.airyaiprime: _special("airy", _nth(1)),
    sp.airybi: _special("airy", _nth(2)),
    sp.airybiprime: _special("airy", _nth(3)),
    sp.Ei: _special("expi"),
    sp.Si: _special("sici", _nth(0)),
    sp.Ci: _special("sici", _nth(1)),
    sp.fresnels: _special("fresnel", _nth(0)),
    sp.fresnelc: _special("fresnel", _nth(1)),
    sp.LambertW: _special("lambertw", _lambert),
    sp.elliptic_k: _special("ellipk"),
    sp.elliptic_e: _special("ellipe"),
    sp.StrictLessThan: torch.lt,
    sp.LessThan: torch.le,
    sp.StrictGreaterThan: torch.gt,
    sp.GreaterThan: torch.ge,
    sp.Equality: torch.eq,
    sp.Unequality: torch.ne,
    sp.Not: torch.logical_not,
}

# Functions that are flat wherever they have a derivative.
FLAT = (sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.Rel, sp.Not)

# The change of the result, given the arguments and then their changes. These are not analytic,
# or SymPy's rule is missing, or is 0/0 at zero.
SLOPES: dict[type, Callable[..., sp.Expr]] = {
    sp.Abs: lambda z, dz: sp.re(sp.conjugate(sp.sign(z), evaluate=False) * dz, evaluate=False),
    sp.re: lambda z, dz: sp.re(dz, evaluate=False),
    sp.im: lambda z, dz: sp.im(dz, evaluate=False),
    sp.arg: lambda z, dz: sp.im(dz / z, evaluate=False),
    sp.conjugate: lambda z, dz: sp.conjugate(dz, evaluate=False),
    sp.Si: lambda x, dx: sp.sinc(x) * dx,
    sp.sinc: lambda x, dx: sp.Piecewise((sp.sinc(x).fdiff(), sp.Ne(x, 0)), (0, True)) * dx,
    sp.frac: lambda x, dx: dx,
    sp.Mod: lambda x, m, dx, dm: dx - sp.floor(x / m) * dm,
}
