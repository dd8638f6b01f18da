"""The weighted residuals of all terms, as a function of the networks' weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from engine.compiler.model import Model, Term
from engine.compiler.nodes import Lookup
from engine.networks.base import ALL, Network, host, placed
from engine.networks.batch import Batch, Networks, State
from engine.networks.memory import column_squares, in_chunks
from engine.networks.pieces import Pieces
from engine.training.factor import Factor, Rows
from engine.training.fronts import compressed
from engine.training.team import Team

# Damping, relative to each column, that keeps a singular problem solvable and moves no other.
RIDGE = 1e-14
# More readings than this in one term are never held as one Jacobian.
TALL = 16_384


@dataclass(eq=False)
class Part:
    """Terms that share their points. Each residual is weighted by √share × emphasis / size."""

    batch: Batch
    terms: Sequence[Term]  # the term of each row
    points: np.ndarray  # [site, axis]
    cells: np.ndarray  # [site]: the cell of the objective's mesh that it stands for
    shares: np.ndarray  # [block, point]: summing to 1 in each cell; 1 for a reading; 0 if padding
    emphasis: np.ndarray  # [row]: the square root of the term's weight
    loads: np.ndarray  # [row]: the largest size of its known addends, anywhere
    sizes: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1)))
    strength: np.ndarray | float = 1.0  # on top of the weight: how hard a constraint holds
    soft: bool = False  # whether it may give way to readings
    weights: Tensor = field(init=False)
    jacobian: list[tuple[np.ndarray, Tensor]] | None = None  # kept while it cannot change

    def __post_init__(self) -> None:
        self.reweigh()

    def reweigh(self) -> None:
        weights = np.sqrt(self.shares)[..., None] * (self.emphasis * self.strength / self.sizes)
        self.weights, self.jacobian = placed(weights, self.batch.like), None

    @property
    def kind(self) -> str:
        return self.terms[0].kind


class Objective:
    def __init__(
        self,
        model: Model,
        parts: list[Part],
        networks: Networks,
        cells: np.ndarray,
        tick: Callable[[], None],
        team: Team,
    ) -> None:
        self.model, self.parts, self.cells = model, parts, cells
        self.tick, self.team = tick, team
        self.counts = [len(network.mesh) for network in networks]
        self.firsts = np.cumsum(self.counts) - self.counts
        self.widths = np.repeat([network.width for network in networks], self.counts)
        self.lengths = [count * network.width for count, network in zip(self.counts, networks)]
        self.linear = all(p.batch.plan.linear for p in parts) and all(n.linear for n in networks)
        #: Whether it starts from finished networks, whose own solve has shown it to be regular.
        self.continues = False
        #: By network: the residuals of a prior, as a factor on each weight.
        self.priors: dict[int, Tensor] = {}
        scope = model.scope
        #: The network that holds the unknown constants.
        self.constants = next((g for g in range(len(networks)) if not scope.leader(g).axes), None)

    def at(self, networks: Networks) -> "Point":
        return Point(self, tuple(networks), [part.batch.evaluate(networks) for part in self.parts])

    def split(self, flat: Tensor) -> list[Tensor]:
        """From [weight, ...] over all networks to [piece, weight, ...] for each."""
        return [
            part.unflatten(0, (n, -1)) for part, n in zip(flat.split(self.lengths), self.counts)
        ]


@dataclass(frozen=True, eq=False)
class Point:
    """The objective at one set of weights."""

    objective: Objective
    networks: tuple[Network, ...]
    states: list[State]
    #: Take the readings and priors as met, so that a step only mends the equations.
    appeased: bool = False

    def reweighed(self) -> "Point":
        """The same point, after the objective's weights have changed."""
        return Point(self.objective, self.networks, self.states)

    def detached(self) -> "Point":
        """The same point, without its autograd graph."""
        networks = (replace(n, weights=n.weights.detach()) for n in self.networks)  # type: ignore[type-var]
        states = [state._replace(values=state.values.detach()) for state in self.states]
        return Point(self.objective, tuple(networks), states)

    def moved(self, step: Tensor) -> "Point":
        steps = self.objective.split(step)
        return self.objective.at([n.moved(s) for n, s in zip(self.networks, steps)])

    @cached_property
    def residuals(self) -> list[Tensor]:
        parts = self.objective.parts
        priors = [self.networks[g].weights.flatten(1) * p for g, p in self.objective.priors.items()]
        terms = [(s.values * p.weights).flatten(1) for s, p in zip(self.states, parts)]
        if self.appeased:
            return [r * (p.kind != "data") for r, p in zip(terms, parts)] + [0 * r for r in priors]
        return terms + priors

    @cached_property
    def vector(self) -> Tensor:
        return torch.cat([residual.flatten() for residual in self.residuals])

    @cached_property
    def loss(self) -> float:
        """The sum of squares; infinite where a residual is not a number."""
        loss = float(self.vector.detach() @ self.vector.detach())
        return loss if loss == loss else np.inf

    @cached_property
    def rows(self) -> list[Rows]:
        objective, found = self.objective, list[Rows]()
        for part, state, residual in zip(objective.parts, self.states, self.residuals):
            if part.shares.size > TALL and part.kind == "data" and not part.batch.plan.integrals:
                found += self._tall(part, state, residual)
                continue
            links = part.jacobian or [
                (objective.firsts[group] + pieces, matrix)
                for group, pieces, matrix in part.batch.links(self.networks, state, part.weights)
            ]
            if part.batch.plan.linear and all(network.linear for network in self.networks):
                part.jacobian = links
            found.append(Rows(residual, links, part.kind == "data"))
        for (group, prior), residual in zip(
            objective.priors.items(), self.residuals[len(self.states) :]
        ):
            pieces = objective.firsts[group] + np.arange(len(residual))
            found.append(Rows(residual, [(pieces, prior.diag().expand(len(pieces), -1, -1))]))
        return found

    def _tall(self, part: Part, state: State, residual: Tensor) -> list[Rows]:
        """Many readings are reduced a few blocks at a time; `push` and `pull` cannot use them."""
        objective = self.objective

        def reduce(chunks: Iterator[slice]) -> list[Rows]:
            pieces: list[list[np.ndarray]] = []

            def task(blocks: slice) -> tuple[Tensor, list[Tensor]]:
                objective.tick()
                links = list(part.batch.links(self.networks, state, part.weights, (blocks, ALL)))
                pieces.append([objective.firsts[link.group] + link.pieces for link in links])
                return residual[blocks], [link.matrix for link in links]

            found = list(objective.team.map(compressed, map(task, chunks)))
            return [Rows(r[..., 0], list(zip(p, m)), True) for p, (*m, r) in zip(pieces, found)]

        each = residual.shape[1] * sum(network.width for network in self.networks)
        return in_chunks(len(residual), 4 * each, residual, reduce)

    @cached_property
    def column_norms(self) -> Tensor:
        squares = self._gather(lambda _, matrix: column_squares(matrix))
        return torch.where(squares > 0, squares.sqrt(), 1.0)

    def by_weight(self, by_field: np.ndarray) -> Tensor:
        """For each weight, the value for its field; 1 where a weight serves several."""
        parts = []
        for network, fields in zip(self.networks, self.objective.model.scope.groups):
            own = network.weights.new_ones(network.width)
            if isinstance(network, Pieces):
                own = network.of_trained(
                    placed(by_field[fields].repeat(len(network.features)), own)
                )
            parts.append(own.repeat(len(network.mesh)))
        return torch.cat(parts)

    def pull(self, vector: Tensor) -> Tensor:
        """Jᵀ vector."""
        parts = vector.split([residual.numel() for residual in self.residuals])
        return self._gather(lambda k, matrix: (parts[k].view(len(matrix), 1, -1) @ matrix)[:, 0])

    def push(self, step: Tensor) -> Tensor:
        """J step."""
        steps, found = self.objective.split(step), []
        for residual, links, _ in self.rows:
            change = torch.zeros_like(residual)
            for pieces, matrix in links:
                group, own = self.within(pieces)
                change += (matrix @ steps[group][own, :, None])[..., 0]
            found.append(change.flatten())
        return torch.cat(found)

    def dense(self) -> Tensor:
        """The Jacobian as one matrix, for one network of a single piece."""
        blocks = [sum((m for _, m in links[1:]), links[0][1]) for _, links, _ in self.rows]
        return torch.cat([block.flatten(0, 1) for block in blocks])

    def factor(self, damping: Tensor | float = 0.0, last: int | None = None) -> Factor:
        """`last` is a network of one piece to eliminate last; by default, the constants."""
        objective = self.objective
        last = objective.constants if last is None else last
        uneven = any(part.kind == "data" for part in objective.parts)
        return Factor(
            self.rows,
            objective.widths,
            RIDGE / (100 if uneven else 1) * self.column_norms + damping,
            None if last is None else int(objective.firsts[last]),
            uneven,
            bool(objective.model.of_kind("data")) and len(objective.model.cuts) > 1,
            objective.tick,
            objective.team,
        )

    def term_losses(self) -> dict[str, tuple[float, float]]:
        """Each term's scaled mean square, and its weight."""
        found: dict[str, tuple[float, float]] = {}
        for part, state in zip(self.objective.parts, self.states):
            squares = (host(state.values) / part.sizes) ** 2
            means = part.shares.ravel() @ squares.reshape(-1, len(part.terms)) / part.shares.sum()
            for term, mean, emphasis in zip(part.terms, means.tolist(), part.emphasis.tolist()):
                found[term.name] = found.get(term.name, (0.0,))[0] + mean, emphasis**2
        return found

    def fault(self) -> str | None:
        """Names the first term that is not finite, and the point."""
        for part, state in zip(self.objective.parts, self.states):
            values = part.batch.unsorted(state.values)
            for site, row in np.argwhere(~np.isfinite(values))[:1]:
                place = self.objective.model.region.describe(part.points[site])
                what = "NaN" if np.isnan(values[site, row]) else "infinite"
                term, tables = part.terms[row], self.objective.model.scope.tables
                used = {tables[n.args[0]].name for e in term.expressions for n in e.atoms(Lookup)}
                hint = "".join(f", perhaps beyond the range of the Table for {n}" for n in used)
                return f"{term.name} is {what} at {place}{hint}"
        return None

    def within(self, pieces: np.ndarray) -> tuple[int, Tensor]:
        group = int(np.searchsorted(self.objective.firsts, pieces[0], "right")) - 1
        return group, placed(pieces - self.objective.firsts[group], self.vector)

    def _gather(self, by_block: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Sum [block, weight] values of every link into one vector over all weights."""
        total = self.vector.new_zeros(sum(self.objective.lengths))
        sums = self.objective.split(total)
        for k, (_, links, _) in enumerate(self.rows):
            for pieces, matrix in links:
                group, own = self.within(pieces)
                sums[group].index_add_(0, own, by_block(k, matrix))
        return total
