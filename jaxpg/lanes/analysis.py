"""What the interpreter needs to know of a program before it runs it."""

from collections.abc import Sequence

from jax.extend.core import JaxprEqn

from jaxpg.lanes import primitives, programs, rules
from jaxpg.lanes.decompositions import SCATTERS, decomposition_of
from jaxpg.lanes.programs import Atom, Program

Flags = list[bool]
"""For each of several values, whether it differs between lanes."""

UPDATES = {primitives.accumulate_p.name, primitives.update_p.name}
_KERNEL_SAFE = {
    *rules.RULES,
    *rules.REDUCTIONS,
    *("iota", "pad", "unstack", "split", "tile", "optimization_barrier", "threefry2x32"),
    *("random_bits", "random_fold_in", "random_split", "random_seed"),
    *("random_wrap", "random_unwrap"),
    *(each.name for each in (primitives.materialize_p, primitives.max_over_lanes_p)),
    *(each.name for each in (primitives.materialize_words_p, primitives.kernel_p)),
    primitives.lookup_p.name,
}


class Analysis:
    """Which values differ between lanes. It remembers its answers for each program."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._known: dict[tuple[int, ...], tuple[Program, set[int]]] = {}

    def outputs(self, program: Program, inputs: Flags) -> Flags:
        """Which outputs differ between lanes, given which inputs do."""
        return _among(self._mapped(program, inputs), programs.body_of(program).outvars)

    def written_by_index(self, program: Program, inputs: Flags) -> Flags:
        """Which outputs are tables in which each lane has last written at places of its own."""
        mapped, written = self._mapped(program, inputs), set[int]()
        for eqn in programs.live_equations(program):
            name, flags = eqn.primitive.name, _among(mapped, eqn.invars)
            if name == "while":
                for_body = programs.while_parts(eqn, flags)[1] + self.while_carry(eqn, flags)[0]
                found = self.written_by_index(eqn.params["body_jaxpr"], for_body)
            elif name == "scan":
                found = self.written_by_index(eqn.params["jaxpr"], self.scan_inputs(eqn, flags))
            elif (callee := programs.callee(eqn)) is not None:
                found = self.written_by_index(callee, flags)
            elif name in ("reshape", primitives.kernel_p.name):
                found = _among(written, eqn.invars)
            else:
                own_places = name == "dynamic_update_slice" and any(flags[2:])
                found = [own_places or name in UPDATES or name in SCATTERS]
            written.update(id(var) for var, flag in zip(eqn.outvars, found, strict=False) if flag)
        return _among(written, programs.body_of(program).outvars)

    def _mapped(self, program: Program, inputs: Flags) -> set[int]:
        """The ids of all the program's variables that differ between lanes."""
        key, jaxpr = (id(program), *inputs), programs.body_of(program)
        if key not in self._known:
            mapped = {id(var) for var, flag in zip(jaxpr.invars, inputs, strict=True) if flag}
            for eqn in programs.live_equations(program):
                flags = self.results(eqn, _among(mapped, eqn.invars))
                mapped.update(id(var) for var, flag in zip(eqn.outvars, flags, strict=True) if flag)
            self._known[key] = program, mapped  # the program is kept, so that its id stays its own
        return self._known[key][1]

    def results(self, eqn: JaxprEqn, inputs: Flags) -> Flags:
        """The same for one equation."""
        name, count = eqn.primitive.name, len(eqn.outvars)
        if name == "while":
            return self.while_carry(eqn, inputs)[0]
        if name == "scan":
            return self.scan_results(eqn, inputs)
        if name == "cond":
            branches = [self.outputs(branch, inputs[1:]) for branch in eqn.params["branches"]]
            return [inputs[0] or any(flags) for flags in zip(*branches, strict=True)]
        if (callee := programs.callee(eqn)) is not None:
            return self.outputs(callee, inputs)
        if eqn.primitive is primitives.kernel_p:
            return inputs
        if eqn.primitive is primitives.max_over_lanes_p:
            return [False]
        writes = name in UPDATES or name in SCATTERS  # their rules give each lane its own table
        return [any(inputs) or (writes and self._lanes > 1)] * count

    def while_carry(self, eqn: JaxprEqn, inputs: Flags) -> tuple[Flags, bool]:
        """Which carried values differ between lanes, and whether the count of turns does."""
        for_test, for_body, carry = programs.while_parts(eqn, inputs)
        while True:
            (ragged,) = self.outputs(eqn.params["cond_jaxpr"], for_test + carry)
            after = self.outputs(eqn.params["body_jaxpr"], for_body + carry)
            grown = [old or new or ragged for old, new in zip(carry, after, strict=True)]
            if grown == carry:
                return carry, ragged
            carry = grown

    def scan_results(self, eqn: JaxprEqn, inputs: Flags) -> Flags:
        """The flags of a scan's carry, and then of its stacked outputs."""
        body_inputs = self.scan_inputs(eqn, inputs)
        carry = programs.scan_parts(eqn, body_inputs)[1]
        return carry + self.outputs(eqn.params["jaxpr"], body_inputs)[len(carry) :]

    def scan_inputs(self, eqn: JaxprEqn, inputs: Flags) -> Flags:
        """The flags of its body's arguments."""
        constants, carry, sequences = programs.scan_parts(eqn, inputs)
        while True:
            after = self.outputs(eqn.params["jaxpr"], constants + carry + sequences)
            grown = [old or new for old, new in zip(carry, after, strict=False)]
            if grown == carry:
                return constants + carry + sequences
            carry = grown


def _among(ids: set[int], atoms: Sequence[Atom]) -> Flags:
    return [id(atom) in ids for atom in atoms]


def fits_kernel(program: Program, most_updates: int) -> bool:
    """Whether XLA can emit a program as one function, with no update of more entries than this."""

    def fits(eqn: JaxprEqn) -> bool:
        name, params = eqn.primitive.name, eqn.params
        if name in ("while", "scan", "cond"):
            keys = params.keys() & {"cond_jaxpr", "body_jaxpr", "jaxpr"}
            inner = [*(params[key] for key in keys), *params.get("branches", ())]
            return all(fits_kernel(each, most_updates) for each in inner)
        if (callee := programs.callee(eqn)) is not None:
            return fits_kernel(callee, most_updates)
        if name in UPDATES or name in SCATTERS:
            small = programs.shape_of(eqn.invars[2]).size <= most_updates
            return small and (name in UPDATES or decomposition_of(eqn) is not None)
        return name in _KERNEL_SAFE or decomposition_of(eqn) is not None

    return all(map(fits, programs.live_equations(program)))


def updated_in_place(program: Program) -> Flags:
    """For each argument of a kernel, whether a loop carries it on to an output."""
    jaxpr = programs.body_of(program)
    marked = [eqn for eqn in jaxpr.eqns if eqn.primitive is primitives.kernel_p]
    outputs = {id(var) for eqn in marked for var in eqn.invars}
    carried = {
        id(before)
        for eqn in jaxpr.eqns
        if eqn.primitive.name == "while"
        for before, after in zip(programs.while_parts(eqn, eqn.invars)[2], eqn.outvars, strict=True)
        if id(after) in outputs
    }
    return [id(var) in carried for var in jaxpr.invars]
